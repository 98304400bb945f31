from fslbench import EpisodicMethod


class ProtoNet(EpisodicMethod):
    """Gives a query the class whose supports have the nearest mean, and trains the network on that."""

    name = "protonet"
    citation = "Snell, Swersky and Zemel, NeurIPS 2017"
    static_steps = True
