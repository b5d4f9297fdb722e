"""The user's own functions: --transform and --decode."""
