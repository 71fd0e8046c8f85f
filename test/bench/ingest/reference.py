"""Times pyarrow.json and DuckDB on the lines in standard input, and prints the best run of each as JSON.

The arguments are nxingest's schema file, as text, and the number of lines.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable

import duckdb
import pyarrow as pa
import pyarrow.json

ROUND_COUNT = 3


def to_arrow_type(declaration: str | dict) -> pa.DataType:
    if isinstance(declaration, dict):
        return pa.struct({key: to_arrow_type(member) for key, member in declaration.items()})
    name, _, size = declaration.partition("[")
    element = pa.timestamp("ns", "UTC") if name == "timestamp" else pa.type_for_alias(name)
    return pa.list_(element) if size else element  # pyarrow.json has no fixed-size lists


def measure_best_run(
    readers: list[Callable[[], pa.Table]], byte_count: int, line_count: int
) -> dict[str, float | str]:
    runs = []
    for read_table in readers * ROUND_COUNT:
        start, start_cpu = time.perf_counter(), time.process_time()
        row_count = read_table().num_rows
        runs.append((time.perf_counter() - start, time.process_time() - start_cpu))
        if row_count != line_count:
            sys.exit(f"read {row_count} of {line_count} lines")
    seconds, cpu_seconds = min(runs)
    return {
        "megabytes_per_second": byte_count / 1e6 / seconds,
        "cpu_seconds_per_gb": cpu_seconds * 1e9 / byte_count,
    }


def main() -> None:
    schema, line_count = pa.schema(to_arrow_type(json.loads(sys.argv[1]))), int(sys.argv[2])
    data = pa.py_buffer(sys.stdin.buffer.read())
    relation = duckdb.from_arrow(schema.empty_table())
    columns = dict(zip(relation.columns, map(str, relation.types), strict=True))

    def read_with_pyarrow(**options: object) -> pa.Table:
        parse_options = pyarrow.json.ParseOptions(**options)
        return pyarrow.json.read_json(pa.BufferReader(data), parse_options=parse_options)

    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:  # DuckDB reads it from the page cache
        file.write(data)
        file.flush()

        def read_with_duckdb(**options: object) -> pa.Table:
            return duckdb.read_json(file.name, format="newline_delimited", **options).to_arrow_table()

        # Each reader runs with the schema and with inference, and the faster counts.
        readers = {
            pa: [lambda: read_with_pyarrow(explicit_schema=schema), read_with_pyarrow],
            duckdb: [lambda: read_with_duckdb(columns=columns), read_with_duckdb],
        }
        results = {
            module.__name__: measure_best_run(runs, data.size, line_count) | {"version": module.__version__}
            for module, runs in readers.items()
        }
    print(json.dumps(results))


main()
