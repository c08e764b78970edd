"""Validation and every operation, written once. The admin, the API, the commands and the client only call these."""
