"""Frames in a form that every engine takes."""

import pyarrow as pa


def arrow(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    texts = (c.with_type(pa.string()) if c.type == pa.large_string() else c for c in table.schema)
    return table.cast(pa.schema(texts))
