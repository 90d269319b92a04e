from depth.pipeline.report import as_table


def test_names_in_a_report_cannot_steer_the_terminal():
    assert as_table([("skipped", "é\x1b[2J\n.png")]) == "skipped          é\\x1b[2J\\n.png"
