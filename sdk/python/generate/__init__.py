"""Writes the generated part of the SDK. Run it through scripts/python-sdk.sh."""
