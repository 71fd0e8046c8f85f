"""Write a record of each command and report with ESS's Python library.

pip install ess-streaming-data-types==0.27.0
python internal/protocol/ess/testdata/make_records.py
"""

from datetime import UTC, datetime
from pathlib import Path

import streaming_data_types as ess

records = {
    "pl72": ess.serialise_pl72(
        "job",
        "file",
        1000,
        2000,
        "run",
        "{}",
        "service",
        "instrument",
        "broker",
        "[]",
        control_topic="control",
    ),
    "6s4t": ess.serialise_6s4t("job", "run", "service", "command", 2000),
    "answ": ess.serialise_answ(
        "service", "job", "command", 1, 1, "message", 400, datetime.fromtimestamp(2, UTC)
    ),
    "wrdn": ess.serialise_wrdn("service", "job", True, "file", "[]", "message"),
    "x5f2": ess.serialise_x5f2("name", "version", "service", "host", 7, 2000, "{}"),
}
for name, record in records.items():
    Path(__file__).with_name(f"{name}.bin").write_bytes(record)
