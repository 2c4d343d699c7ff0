from experiments.throughput.scores import Case, Timing, format_table


def test_speed_ups_are_against_the_fastest_peer_doing_the_same_work_on_the_same_data():
    seconds = {
        Case("copy", "copy"): 2,
        Case("tfmjax", "crls"): 4,
        Case("tfmjax", "crls+gradient"): 5,
        Case("scoringrules/numba", "crps"): 12,
        Case("scoringrules/numba", "crps", "numpy64"): 1,
        Case("torch", "crls"): 16,
        Case("torch", "crls+gradient"): 40,
    }
    lines = format_table([Timing(case, 600, 0, warm, 0) for case, warm in seconds.items()]).splitlines()
    assert lines[3].endswith("| 3.0x | 25% |")
    assert lines[4].endswith("| 8.0x | 40% |")
