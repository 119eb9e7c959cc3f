"""Tables, HTML pages and feedback notebooks."""
