"""Process snapshots: sandboxed forks that hold a test's target in its exact context.

    pytest ── fork ── launcher (sandboxes itself, exits)
                        └─ supervisor (kills the process group when pytest exits)
                             └─ worker ── worker ── ... (each forks its successor and exits)

The launcher exits so that a snapshot is no child of pytest, where tests and the CPU-time estimate
would see it. Only `fork_hook` and `factory` can be imported on other systems than Linux.
"""
