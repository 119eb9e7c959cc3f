"""The code of the subprocesses: the fork server, the supervisor and the kernel.

It is imported as the top-level package `_runtime`, because importing `pbtools.grading` would load
nbgrader into every kernel. Its modules therefore import each other by relative imports.

    fork_server   imports the lab's libraries once, and forks a supervisor for each submission
    supervisor    starts one kernel in a sandbox, and kills it together with its descendants
    isolation     forks a process into the sandbox, using `bubblewrap` or `landlock`
    shell         the kernel: an IPython shell that answers JSON requests

The grader and a supervisor exchange one JSON object on each line of a pair of pipes.
"""
