from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from depth.pipeline.channel import Channel


def test_a_long_event_arrives_whole():
    notes = ["damaged"] * 10_000
    ours, theirs = Channel.pair()
    with ThreadPoolExecutor(1) as pool, closing(theirs), closing(ours):
        pool.submit(theirs.send, "end", notes=notes)
        assert ours.receive() == {"kind": "end", "notes": notes}


def test_the_last_words_of_a_worker_that_left_an_order_unread_come_before_its_end():
    ours, theirs = Channel.pair()
    with closing(ours):
        ours.send("next")
        theirs.send("error", message="why")
        theirs.close()
        ours.send("finish")
        assert ours.receive() == {"kind": "error", "message": "why"}
        assert ours.receive() is None
