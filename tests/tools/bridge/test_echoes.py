from rosbuf.tools.bridge.echoes import Echoes


def test_each_sent_message_excuses_one_echo_and_lost_echoes_are_forgotten():
    echoes = Echoes()
    for cdr in (b"lost", b"same", b"same"):
        echoes.expect(cdr)
    heard = [b"other", b"same", b"lost", b"same", b"same"]
    assert [echoes.is_echo(cdr) for cdr in heard] == [False, True, False, True, False]
