"""One adapter for each learning management system, and one for plain files."""

from pathlib import Path

from pbtools.grading.lms.adapter import Adapter, Origin
from pbtools.grading.lms.blackboard import BlackboardAdapter
from pbtools.grading.lms.brightspace import BrightspaceAdapter
from pbtools.grading.lms.canvas import CanvasAdapter
from pbtools.grading.lms.github import GitHubAdapter
from pbtools.grading.lms.moodle import MoodleAdapter
from pbtools.grading.lms.plain import PlainAdapter
from pbtools.grading.lms.roster import Roster, read_roster_table

# By name. Canvas follows the other systems, since their file names can also contain two numbers.
ADAPTERS: dict[str, Adapter] = {
    adapter.name: adapter
    for adapter in (
        GitHubAdapter(),
        BlackboardAdapter(),
        BrightspaceAdapter(),
        MoodleAdapter(),
        CanvasAdapter(),
        PlainAdapter(),
    )
}


def parse_name(name: str, parent: str = "") -> Origin | None:
    """Parse the `name` that a system gave a file or directory inside the directory `parent`."""
    origins = (adapter.parse_name(name, parent) for adapter in ADAPTERS.values())
    return next(filter(None, origins), None)


def read_roster(path: Path) -> Roster:
    """Read a class list of any system. Raises `PBToolsError` if it is invalid."""
    roster = read_roster_table(path)
    adapter = next(adapter for adapter in ADAPTERS.values() if adapter.recognizes_roster(roster))
    roster.system = adapter.name
    roster.set_members(adapter.read_members(roster))
    return roster
