import pytest

from tests.tools.audit.samples import check, node

UPLOAD = "  # expect: upload/boundary"
OPTION = "  # expect: missing-option/boundary"

ROUTES = {
    "tuples": f"a, (b, c) = 1, (msg.data, msg.width)\ncp.asarray(c)\ncp.asarray(b){UPLOAD}",
    "reassignment": f"a = msg.data\ncp.asarray(a){UPLOAD}\na = np.ones(3)\ncp.asarray(a)",
    "branches": f"a = None\nif msg.width:\n    a = msg.data\ncp.asarray(a){UPLOAD}",
    "loops": f"a = b = None\nfor _ in range(3):\n    cp.asarray(b){UPLOAD}\n    b = a\n    a = msg.data",
    "try": f"try:\n    a = msg.data\nexcept ValueError:\n    return\ncp.asarray(a){UPLOAD}",
    "dictionaries": f"d = {{'a': msg.data, 'b': 1}}\ncp.asarray(d['b'])\ncp.asarray(d['a']){UPLOAD}",
    "comprehensions": f"[cp.asarray(each.data) for _, each in enumerate([msg])]{UPLOAD}",
    "closures": f"def inner():\n    cp.asarray(msg.data){UPLOAD}\ninner()",
    "each call apart": f"same = lambda x: x\ncp.asarray(same(1))\ncp.asarray(same(x=msg.data)){UPLOAD}",
    "recursion": f"def f(x):\n    return f(x) if x else x\ncp.asarray(f(msg.data)){UPLOAD}",
    "aliases": f"from cupy import asarray as send\nalso = send\nalso(getattr(msg, 'data')){UPLOAD}",
    "guards": f"match msg.step:\n    case 1 if (a := msg.data):\n        cp.asarray(a){UPLOAD}",
    "raise": f"raise ValueError(cp.asarray(msg.data)){UPLOAD}",
    "setattr": f"setattr(self, 'latest', msg)\ncp.asarray(self.latest.data){UPLOAD}",
    "map": f"for each in map(lambda m: m.data, [msg]):\n    cp.asarray(each){UPLOAD}",
    "asyncio": f"cp.asarray(asyncio.to_thread(lambda m: m.data, msg)){UPLOAD}",
    "executors": f"cp.asarray(self.loop.run_in_executor(None, lambda m: m.data, msg)){UPLOAD}",
    "threads": f"def work(m):\n    cp.asarray(m.data){UPLOAD}\nthreading.Thread(target=work, args=(msg,))",
}


@pytest.mark.parametrize("route", ROUTES)
def test_received_data_is_followed_along_each_route(tmp_path, route):
    check(tmp_path, node(ROUTES[route], copied=True))


def test_data_is_followed_from_a_callback_to_a_timer_of_a_base_class(tmp_path):
    sample = f"""
        class Base(Node):
            def __init__(self):
                self.create_timer(1, self.tick)
                self.frames = queue.Queue()
            def tick(self):
                cp.asarray(self.latest){UPLOAD}
                self.latest = self.frames.get().data
        class Derived(Base):
            def __init__(self):
                super().__init__()
                self.create_subscription(Image, "a", lambda m: self.frames.put(m), 1){OPTION}
    """
    upload = check(tmp_path, sample).findings[0]
    assert upload.received_at == (upload.line + 5,)


def test_partials_and_synchronisers_give_each_parameter_its_own_message(tmp_path):
    sample = f"""
        def on_pair(scale, info, cloud, image):
            cp.asarray(scale), cp.asarray(info.d), cp.asarray(image.height)
            cp.asarray(cloud.data){UPLOAD}
        def main():
            node = rclpy.create_node("n")
            infos = message_filters.Subscriber(node, CameraInfo, "a")
            clouds = message_filters.Subscriber(node, PointCloud2, "b"){OPTION}
            images = message_filters.Subscriber(node, Image, "c")
            pairs = message_filters.ApproximateTimeSynchronizer([infos, clouds, images], 1, 0.1)
            pairs.registerCallback(functools.partial(on_pair, 2))
    """
    assert check(tmp_path, sample).subscriptions == 2


def test_waiting_for_one_message_counts_as_a_subscription(tmp_path):
    sample = f"""
        from rclpy.wait_for_message import wait_for_message
        _, image = wait_for_message(Image, Node("n"), "a"){OPTION}
        cp.asarray(image.data){UPLOAD}
    """
    assert check(tmp_path, sample).subscriptions == 1


def test_only_uint8_fields_are_followed_nested_ones_included(tmp_path):
    sample = f"""
        from stereo_msgs.msg import *
        node = Node("n")
        node.create_subscription(Float32MultiArray, "a", lambda m: cp.asarray(m.data), 1)
        node.create_subscription(DisparityImage, "b", lambda m: cp.asarray(m.image.data), 1){OPTION}{UPLOAD}
    """
    check(tmp_path, sample)


def test_data_is_followed_through_an_engines_staging_buffers(tmp_path):
    setup = """
        class Pair:
            def __init__(self, size):
                self.host, self.device = cuda.pagelocked_empty(size), cuda.mem_alloc(size)
        self.inputs, self.outputs = [], []
        for size in self.sizes:
            (self.inputs if size else self.outputs).append(Pair(size))
    """
    body = f"""
        np.copyto(self.inputs[0].host, np.frombuffer(msg.data).ravel())
        for each in self.inputs:
            cuda.memcpy_htod(each.device, each.host){UPLOAD}
        [cuda.memcpy_dtoh(each.host, each.device) for each in self.outputs]  # expect: download/boundary
        out = Image()
        out.data = self.outputs[0].host  # expect: host-copy/boundary
    """
    check(tmp_path, node(body, setup=setup, copied=True))


def test_it_says_what_it_could_not_follow(tmp_path):
    sample = """
        import elsewhere
        from own_msgs.msg import Frame
        node = Node("n")
        node.create_subscription(Image, "a", elsewhere.callback, 1)
        node.create_subscription(Image, "b", lambda m: elsewhere.process(m), 1)
        node.create_subscription(Frame, "c", lambda m: None, 1)
        node.create_subscription(Image, "d", lambda m: setattr(node, m.header.frame_id, m), 1)
        node.create_subscription(Image, "e", lambda m: functools.reduce(lambda a, b: a, [m]), 1)
    """
    notes = [note.message for note in check(tmp_path, sample).not_followed]
    causes = ["callback", "`elsewhere.process`", "definition", "attribute", "`functools.reduce`"]
    for note, words in zip(notes, causes, strict=True):
        assert words in note
