import pytest

from tests.tools.audit.samples import check, node

HOST = "host = np.frombuffer(msg.data, np.uint8)\n"
READ = "with rosbuf.from_input_buffer(msg.data, self.stream) as source:\n    "


@pytest.mark.parametrize(
    "code",
    [
        "torch.from_numpy(host).cuda()",
        "torch.from_numpy(host).float().to('cuda:1')",
        "torch.from_numpy(host).to(self.device, non_blocking=True)",
        "torch.as_tensor(host, device=torch.device(f'cuda:{self.index}'))",
        "torch.empty(9, device='cuda').copy_(torch.from_numpy(host))",
        "cp.asarray(cv2.resize(host, (2, 2)) / 255)",
        "torch.from_numpy(host).type(torch.float16).cuda()",
        "torch.from_numpy(host).type(torch.cuda.FloatTensor)",
        "torch.from_numpy(host).to(torch.ones(1, device='cuda'))",
        "torch.ones(1, device='cuda').new_tensor(host)",
        "torch.cuda.FloatTensor(host)",
        "cp.empty(9).set(host)",
        "cuda.memcpy_htod_async(cuda.mem_alloc(9), host, self.stream)",
        "cudart.cudaMemcpy(self.to, host.ctypes.data, 9, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice)",
        "driver.cuMemcpyHtoD(self.to, host, 9)",
        "cv2.cuda_GpuMat().upload(host)",
        "cv2.cuda.GpuMat(host)",
    ],
)
def test_an_upload_of_received_data_is_a_boundary_copy(tmp_path, code):
    check(tmp_path, node(f"{HOST}{code}  # expect: upload/boundary", copied=True))


@pytest.mark.parametrize(
    "code",
    [
        "host = source.tensor().cpu().numpy()",
        "host = source.tensor().to('cpu')",
        "host = (source.array() * 2).get()",
        "host = cp.asnumpy(source.array())",
        "host = np.empty(9); cuda.memcpy_dtoh(host, source.device_ptr)",
        "host = np.empty(9); driver.cuMemcpyDtoH(host.ctypes.data, source.device_ptr, 9)",
        "host = cv2.cuda.resize(source.array(), (2, 2)).download()",
    ],
)
def test_a_download_is_judged_by_where_it_ends(tmp_path, code):
    published = "self.pub.publish(Image(data=host.tobytes()))  # expect: host-copy/boundary"
    check(tmp_path, node(f"{READ}{code}  # expect: download/boundary\n{published}", shares=True))
    shown = "cv2.imshow('', host)\nself.pub.publish(Float32MultiArray(data=host.tolist()))"
    check(tmp_path, node(f"{READ}{code}  # expect: download/cpu-consumer\n{shown}", shares=True))


@pytest.mark.parametrize(
    "code",
    [
        "{'a': source.array()}.get('a')",
        "self.model(source.tensor()).get('depth')",
        "self.settings.get()",
        "waiting = queue.Queue(); waiting.put(source.array()); waiting.get()",
        "source.tensor().to(torch.float16).to(self.device).cuda()",
        "cp.asarray(source.array())",
        "torch.tensor([msg.width, len(msg.data)]).cuda()",
        "msg.header.frame_id.encode().tobytes()",
        "self.pub.publish(Image(data=rosbuf.buffer_from(source.array() + 1)))",
        "source.array(copy=True)[0] = 1",
        "if source.array().shape[0] > 1 and source.array() is not None: pass",
    ],
)
def test_what_only_looks_like_a_copy_is_not_reported(tmp_path, code):
    setup = "self.model = torch.load('m').to('cuda'); torch.cuda.synchronize()"
    assert check(tmp_path, node(READ + code, setup=setup, shares=True)).exit_status == 0


@pytest.mark.parametrize("maker", ["rosbuf.buffer_from(host)", "rosbuf.msg.image_from(host, 'mono8')"])
def test_a_download_that_goes_into_a_new_buffer_is_a_boundary_copy(tmp_path, maker):
    body = f"{READ}host = source.array().get()  # expect: download/boundary\nself.result = {maker}"
    check(tmp_path, node(body, shares=True))


def test_cv_bridge_is_a_boundary_copy_only_on_the_way_to_a_message_or_a_model(tmp_path):
    read = "frame = self.bridge.imgmsg_to_cv2(msg, 'bgr8')  # expect: cv-bridge/"
    check(tmp_path, node(f"{read}cpu-consumer\ncv2.imshow('', frame)"))
    check(tmp_path, node(f"{read}boundary\nself.detector.predict(source=frame)", copied=True))
    published = "self.pub.publish(self.bridge.cv2_to_imgmsg(255 - frame))  # expect: cv-bridge/boundary"
    check(tmp_path, node(f"{read}boundary\n{published}", copied=True))


@pytest.mark.parametrize(
    ("guard", "role"),
    [
        ("if self.extra.get_subscription_count() > 0:", "cpu-consumer"),
        ("if self.debug and msg.width:", "cpu-consumer"),
        ("if self.get_parameter('publish_cloud').value:", "cpu-consumer"),
        ("if self.extra.get_subscription_count() == 0: return\nif msg.width:", "cpu-consumer"),
        ("if msg.data.backend_type != 'cuda':", "cpu-consumer"),
        ("if not self.debug:", "boundary"),
        ("if self.debug or msg.width:", "boundary"),
        ("if msg.width > 0:", "boundary"),
    ],
)
def test_a_switched_output_beside_the_main_one_is_optional(tmp_path, guard, role):
    extra = f"Image(data=result.get().tobytes())  # expect: download/{role} host-copy/{role}"
    start = f"{READ}result = source.array() + 1\nself.pub.publish(Image(data=rosbuf.buffer_from(result)))"
    check(tmp_path, node(f"{start}\n{guard}\n    {extra}", shares=True))


def test_a_lazy_nodes_only_output_is_not_optional(tmp_path):
    body = """
        if not self.pub.get_subscription_count():
            return
        self.pub.publish(Image(data=bytes(msg.data)))  # expect: host-copy/boundary
    """
    check(tmp_path, node(body, copied=True))


@pytest.mark.parametrize(
    "code",
    [
        "self.stream.synchronize()",
        "source.tensor().max().item()",
        "float(source.array().mean())",
        "if source.array().max() > 1: pass",
    ],
)
def test_a_host_wait_is_reported_without_failing(tmp_path, code):
    assert check(tmp_path, node(f"{READ}{code}  # expect: host-sync/wait", shares=True)).exit_status == 0


@pytest.mark.parametrize(
    ("code", "is_wrong"),
    [
        (READ + "with torch.cuda.stream(self.other): self.model(source.tensor())", True),
        (READ + "with self.other: source.array() * 2", True),
        (READ + "self.context.execute_async_v3(self.other.cuda_stream)", True),
        (READ + "self.kernel(source.device_ptr, stream=self.other)", True),
        ("rosbuf.from_input_buffer(msg.data, self.other).array() * 2", True),
        (READ + "self.context.execute_async_v3(self.stream.handle)", False),
        (READ + "with torch.cuda.stream(self.stream): source.tensor() * 2", False),
        (READ + "with rosbuf.create_stream(): source.array() * 2", False),
        (READ + "self.other.wait_stream(self.stream)\n    with self.other: source.array() * 2", False),
        ("with self.other: rosbuf.from_input_buffer(msg.data, self.other).array() * 2", False),
    ],
)
def test_work_must_be_ordered_with_its_handles_stream(tmp_path, code, is_wrong):
    expected = "  # expect: wrong-stream/fault" if is_wrong else ""
    report = check(tmp_path, node(code + expected, setup="self.other = torch.cuda.Stream()", shares=True))
    assert report.exit_status == is_wrong


@pytest.mark.parametrize(
    "code",
    [
        "view[0] = 0",
        "view.reshape(2, -1)[:, 1:] *= 2",
        "view += 1",
        "view.clamp_(0, 9)",
        "cp.add(view, 1, out=view)",
        "torch.nn.functional.relu(view, inplace=True)",
        "cv2.rectangle(view, (0, 0), (1, 1), 0)",
    ],
)
def test_a_write_is_a_fault_in_received_data_but_not_in_a_copy(tmp_path, code):
    check(tmp_path, node(f"{READ}view = source.array(); {code}  # expect: received-write/fault", shares=True))
    check(tmp_path, node(f"{READ}view = source.array().copy(); {code}", shares=True))


@pytest.mark.parametrize(
    "view",
    [
        "np.asarray(msg.data, dtype=np.uint8)",
        "np.ndarray((2, 2), dtype=np.float32, buffer=msg.data)",
        "np.ndarray((2, 2), np.uint8, msg.data)",
    ],
)
def test_a_view_that_names_its_type_is_still_received_data(tmp_path, view):
    check(tmp_path, node(f"{view}[0] = 0  # expect: received-write/fault"))
    check(tmp_path, node("np.asarray(msg.data, dtype=np.float32)[0] = 0"))


def test_host_access_is_a_fault_once_other_backends_are_accepted(tmp_path):
    check(tmp_path, node("np.frombuffer(msg.data, np.uint8)"))
    check(tmp_path, node("np.frombuffer(msg.data, np.uint8)  # expect: host-access/fault", shares=True))


def test_a_source_nodes_download_is_found_without_any_received_data(tmp_path):
    body = """
        host = cv2.cuda.cvtColor(self.camera.read(), 1).download()  # expect: download/boundary
        self.context.execute(bindings=self.bindings)  # expect: host-sync/wait
        out = Image()
        out.data.frombytes(host.tobytes())  # expect: host-copy/boundary
    """
    check(tmp_path, node(body))
