"""Files and standard input, made ready for DuckDB to stream. Start at `scans.scan_files`."""
