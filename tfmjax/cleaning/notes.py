"""What was set aside, in sentences, for the command line and the report."""

from typing import Any

import numpy as np

OUTSIDE = "lie outside the training data, with a number beyond its range, a new level or an unusual gap"


def describe_set_aside(found: dict[str, Any], records: np.ndarray | None = None) -> list[str]:
    """`found` is the report's `set_aside`. `records` numbers the fit's rows in their file, from zero."""

    def place(entry: dict[str, Any]) -> str:
        return "the target" if entry["column"] is None else repr(entry["column"])

    def record(entry: dict[str, Any]) -> int:
        return 1 + (entry["row"] if records is None else int(records[entry["row"]]))

    notes = [
        *(
            f"Set aside the wild value {e['value']:g} in {place(e)}, in training row {record(e)}."
            for e in found.get("wild_values", ())
        ),
        *(
            f"Took {e['value']:g} in {place(e)} as a code for a lost value, in {e['rows']} rows."
            for e in found.get("missing_codes", ())
        ),
        *(
            f"Left {name!r} unused: it numbers rows that were sorted by their target."
            for name in found.get("unused_columns", ())
        ),
    ]
    counts = {"copies": "copies of other rows", "weightless_rows": "rows of next to no weight"}
    return notes + [f"Set aside {found[key]} {words}." for key, words in counts.items() if found.get(key)]
