"""The built-in methods. They register through the same entry point group and hook as anyone else's."""

from fslbench import hookimpl
from fslbench_plugins.episodic.baseline_plus_plus import BaselinePlusPlus
from fslbench_plugins.episodic.dunt.method import Dunt
from fslbench_plugins.episodic.maml import Maml
from fslbench_plugins.episodic.protonet import ProtoNet
from fslbench_plugins.episodic.robust_prototypes import MedianProtoNet, Rnnp
from fslbench_plugins.episodic.simpleshot import SimpleShot
from fslbench_plugins.episodic.small_loss import CoTeachingProtoNet, SelfPacedProtoNet
from fslbench_plugins.episodic.tranfs import Tranfs
from fslbench_plugins.multiclass.afhn import Afhn
from fslbench_plugins.multiclass.analogy import Analogy
from fslbench_plugins.multiclass.baseline_embed import BaselineEmbed
from fslbench_plugins.multiclass.cgan import Cgan
from fslbench_plugins.multiclass.controls import Baseline, CosineMeans, ResidualTransfer
from fslbench_plugins.multiclass.dtn import Dtn
from fslbench_plugins.multiclass.fdhnet import FdhNet
from fslbench_plugins.multiclass.sghnet import SghNet
from fslbench_plugins.noisy_labels.ce import CrossEntropy
from fslbench_plugins.noisy_labels.ce_ema import CrossEntropyEma
from fslbench_plugins.noisy_labels.coteaching import CoTeaching
from fslbench_plugins.noisy_labels.dividemix.augdesc import AugDesc
from fslbench_plugins.noisy_labels.dividemix.method import DivideMix
from fslbench_plugins.noisy_labels.elr import EarlyLearningRegularisation
from fslbench_plugins.noisy_labels.f_correction import ForwardCorrection
from fslbench_plugins.noisy_labels.gce import GeneralisedCrossEntropy
from fslbench_plugins.noisy_labels.mlnt import Mlnt
from fslbench_plugins.noisy_labels.slssl.double import SlsslDivideMix
from fslbench_plugins.noisy_labels.slssl.e_step import SlsslE
from fslbench_plugins.noisy_labels.slssl.em import Slssl


@hookimpl
def fslbench_methods() -> list[type]:
    return [
        CrossEntropy,
        CrossEntropyEma,
        GeneralisedCrossEntropy,
        ForwardCorrection,
        EarlyLearningRegularisation,
        CoTeaching,
        Mlnt,
        SlsslE,
        Slssl,
        DivideMix,
        AugDesc,
        SlsslDivideMix,
        Baseline,
        CosineMeans,
        ResidualTransfer,
        BaselineEmbed,
        Cgan,
        SghNet,
        Analogy,
        Afhn,
        Dtn,
        FdhNet,
        ProtoNet,
        SimpleShot,
        BaselinePlusPlus,
        Maml,
        MedianProtoNet,
        Rnnp,
        Tranfs,
        SelfPacedProtoNet,
        CoTeachingProtoNet,
        Dunt,
    ]
