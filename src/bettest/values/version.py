"""The version, which every result records."""

VERSION = "0.3.0"
