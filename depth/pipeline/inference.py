"""The middle process: the depth node."""

from depth.errors import DepthError
from depth.node import IMAGE_TOPIC, DepthNode
from depth.pipeline.context import WorkerContext, describe_links


class _FileDepthNode(DepthNode):
    def on_skipped_frame(self, error: Exception) -> None:
        # A run promises every frame, and the sink would wait for this one for ever.
        raise DepthError(f"a frame gave no depth: {error}") from error


def run_inference(context: WorkerContext) -> None:
    parameters = {"model": context.settings.model, "engine": context.settings.engine}
    with _FileDepthNode(parameter_overrides=parameters, **context.node_options) as node:
        node.depth_publisher.wait_for_subscribers(1, None)
        context.channel.send("ready", engine=node.engine_name, trained=node.model.trained)
        context.spin_until_order(node)
        links = describe_links(IMAGE_TOPIC, "camera", "depth", node.image_subscription.links())
        context.channel.send("finished", links=links)
        node.spin()
