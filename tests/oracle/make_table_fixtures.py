#!/usr/bin/env python3
"""Write tests/fixtures/tables: one set of conversations as JSONL, and as the tables that pyarrow makes of them.

python tests/oracle/make_table_fixtures.py     # needs pyarrow
"""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parents[1] / "fixtures/tables"


def record(n):
    """The calls have different arguments, so a table gives each the others' too, as nulls."""
    name, arguments = ("add", {"terms": [n, 2], "scale": 0.5}) if n % 2 else ("greet", {"name": 'Zoë "Z"\n'})
    call = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
    between = [call, {"role": "tool", "content": str(n)}] if n % 3 else []
    messages = [{"role": "user", "content": f"Task {n}?"}, *between, {"role": "assistant", "content": f"漢 {n}."}]
    return {"messages": messages, "tools": [{"function": {"name": name}}] if between else None}


if __name__ == "__main__":
    records = [record(n) for n in range(12)]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "chats.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    table = pa.Table.from_pylist(records)
    pq.write_table(table, FOLDER / "chats.parquet", row_group_size=8, compression="zstd", write_page_checksum=True)
    for name, writer in (("stream.arrow", pa.ipc.new_stream), ("file.arrow", pa.ipc.new_file)):
        with writer(FOLDER / name, table.schema) as file:
            file.write_table(table, max_chunksize=8)
