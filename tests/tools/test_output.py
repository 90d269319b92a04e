from rosbuf.tools._output import print_report


def test_other_programs_words_cannot_steer_the_terminal(capsys):
    print_report({}, ["é\x1b[2J\n", "next"], as_json=False)
    assert capsys.readouterr().out == "é\\x1b[2J\\n\nnext\n"
