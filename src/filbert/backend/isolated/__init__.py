"""The host that gives each instance a process, through Triton's Python backend. Only it knows Triton's module."""
