"""The rosters that an output directory has been given, with copies in its rosters/ directory."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from pbtools._files import write_atomically
from pbtools.grading.lms import ADAPTERS, read_roster
from pbtools.grading.lms.roster import Roster
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.tables import get_encoding_warnings
from pbtools.grading.text import normalize_identifier, normalize_name


class RosterRegistry:
    """A later roster replaces an earlier one of its system if they list mostly the same students.

    Teams may change over a term, so a lab keeps those that held when it was first marked, until
    it is marked with a roster that can declare teams.
    """

    def __init__(self, output: OutputDirectory) -> None:
        self._output = output
        saved = output.store.load("rosters") or {"files": {}, "labs": {}}
        self._roster_counts: dict[str, int] = saved["labs"]  # how many rosters apply to each lab
        self._names: list[str] = list(saved["files"])  # including those of deleted copies
        self._rosters: dict[str, Roster] = {}
        for name, lab in saved["files"].items():
            if (path := output.path / "rosters" / name).exists():
                roster = self._rosters[name] = read_roster(path)
                roster.lab = lab
                roster.batch = saved.get("batches", {}).get(name, 0)

    def add(
        self, rosters: Sequence[Roster], entries: Collection[Entry], labs: Sequence[str]
    ) -> None:
        """`labs` are those of this run, the main one first. Nothing is stored until `save`."""
        batch = max((entry.batches[-1] for entry in entries), default=0)
        for roster in rosters:
            for message in get_encoding_warnings(roster.path):
                self._output.notify(message)
            if ADAPTERS[roster.system].roster_per_lab:
                roster.lab = self._find_lab(roster, entries, labs)
            copies = [
                other
                for other in self.get_current()
                if (other.table, other.lab) == (roster.table, roster.lab)
            ]
            (copies or [roster])[0].batch = batch
            if not copies:
                stem = re.sub(r"[^\w-]+", "_", roster.path.stem)[:60]
                self._names.append(f"{len(self._names) + 1:02}-{stem}.csv")
                self._rosters[self._names[-1]] = roster
        for roster in self._rosters.values():
            if ADAPTERS[roster.system].roster_per_lab and not roster.lab:
                roster.lab = self._find_lab(roster, entries, labs)
        if any(not r.system or any(member.group for member in r.members) for r in rosters):
            self._roster_counts |= dict.fromkeys(labs, len(self._names))
        for lab in {entry.lab for entry in entries} if self._names else ():
            self._roster_counts.setdefault(lab, len(self._names))

    def save(self) -> None:
        for name, roster in self._rosters.items():
            if not (path := self._output.path / "rosters" / name).exists():
                write_atomically(path, roster.path.read_bytes())
        labs = {name: roster.lab for name, roster in self._rosters.items()}
        state = {
            "files": dict.fromkeys(self._names, "") | labs,
            "batches": {name: roster.batch for name, roster in self._rosters.items()},
            "labs": self._roster_counts,
        }
        self._output.store.save("rosters", state)

    def get_current(self, count: int | None = None) -> list[Roster]:
        """Return those of the first `count` rosters, or of all, that have not been replaced."""
        rosters = [self._rosters[name] for name in self._names[:count] if name in self._rosters]
        return [
            roster
            for index, roster in enumerate(rosters)
            if not any(_replaces(later, roster) for later in rosters[index + 1 :])
        ]

    def get_team_rosters(self, lab: str) -> list[Roster]:
        """Return the rosters that may declare the teams of `lab`. A later one takes precedence."""
        lists = self.get_current(self._roster_counts.get(lab))
        worksheets = [roster for roster in self.get_current() if lab and roster.lab == lab]
        return [*(r for r in lists if not ADAPTERS[r.system].roster_per_lab), *worksheets]

    def _find_lab(self, worksheet: Roster, entries: Collection[Entry], labs: Sequence[str]) -> str:
        """Participant ids belong to one assignment, so they identify the lab of a worksheet."""
        participants = _get_participants(worksheet)
        counts = Counter(
            entry.lab
            for entry in entries
            if entry.system == worksheet.system and entry.lab
            if (normalize_name(entry.student.name), entry.student.id) in participants
        )
        if not counts:  # the directories of a group assignment have no participant's id
            for other in self._rosters.values():
                if other.lab:
                    counts[other.lab] += len(participants & _get_participants(other))
        if not (counts := +counts):
            return labs[0] if labs else ""
        best_count = max(counts.values())
        return next(lab for lab in (*labs, *counts) if counts[lab] == best_count)


def _get_participants(worksheet: Roster) -> set[tuple[str, str]]:
    return {
        (normalize_name(name), member.id)
        for member in worksheet.members
        for name in (member.name, *member.aliases)
    }


def _replaces(later: Roster, earlier: Roster) -> bool:
    def get_keys(roster: Roster) -> set[str]:
        return {
            normalize_identifier(member.id) if roster.system else normalize_name(member.name)
            for member in roster.members
        }

    if (later.system, later.lab) != (earlier.system, earlier.lab):
        return False
    return 2 * len(get_keys(later) & get_keys(earlier)) > len(get_keys(earlier))
