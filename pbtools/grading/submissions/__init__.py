"""Discovery, parsing and selection of submitted files."""
