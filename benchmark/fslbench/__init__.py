"""Benchmarks for image classification from few labels or wrong labels.

Names load on first use, so that reading records or asking for help never imports torch.
"""

lazy from fslbench.datasets.base import Dataset as Dataset
lazy from fslbench.datasets.base import LabelledImages as LabelledImages
lazy from fslbench.datasets.base import PooledDataset as PooledDataset
lazy from fslbench.datasets.episodes import Sampling as Sampling
lazy from fslbench.datasets.episodes import SupportNoise as SupportNoise
lazy from fslbench.datasets.image_files import ImageFiles as ImageFiles
lazy from fslbench.errors import UserError as UserError
lazy from fslbench.experiments.classifier import Classifier as Classifier
lazy from fslbench.experiments.executors.slurm_queue import jobs as jobs
lazy from fslbench.experiments.run import run as run
lazy from fslbench.experiments.survey import prepare as prepare
lazy from fslbench.experiments.sweep import Sweep as Sweep
lazy from fslbench.experiments.sweep import sweep as sweep
lazy from fslbench.experiments.tune import tune as tune
lazy from fslbench.experiments.verify import verify as verify
lazy from fslbench.hooks import hookimpl as hookimpl
lazy from fslbench.kit.contract import check as check
lazy from fslbench.kit.scaffold import new_plugin as new_plugin
lazy from fslbench.method import Method as Method
lazy from fslbench.method import Stage as Stage
lazy from fslbench.observer import Observer as Observer
lazy from fslbench.params import Params as Params
lazy from fslbench.params import Range as Range
lazy from fslbench.protocols.base import Budget as Budget
lazy from fslbench.protocols.base import Examiner as Examiner
lazy from fslbench.protocols.base import Protocol as Protocol
lazy from fslbench.protocols.base import Scores as Scores
lazy from fslbench.protocols.episodic.method import EpisodeCount as EpisodeCount
lazy from fslbench.protocols.episodic.method import EpisodicMethod as EpisodicMethod
lazy from fslbench.protocols.episodic.method import EpisodicParams as EpisodicParams
lazy from fslbench.protocols.episodic.method import FrozenNetworkMethod as FrozenNetworkMethod
lazy from fslbench.protocols.episodic.task import Augmentation as Augmentation
lazy from fslbench.protocols.episodic.task import EpisodeBatch as EpisodeBatch
lazy from fslbench.protocols.multiclass.method import EpisodeParams as EpisodeParams
lazy from fslbench.protocols.multiclass.method import EpisodeShape as EpisodeShape
lazy from fslbench.protocols.multiclass.method import Hallucinated as Hallucinated
lazy from fslbench.protocols.multiclass.method import Hallucinator as Hallucinator
lazy from fslbench.protocols.multiclass.method import MulticlassMethod as MulticlassMethod
lazy from fslbench.protocols.multiclass.task import Episode as Episode
lazy from fslbench.protocols.multiclass.task import Shots as Shots
lazy from fslbench.protocols.noisy_labels.data import NoisyData as NoisyData
lazy from fslbench.protocols.noisy_labels.method import NoisyLabelMethod as NoisyLabelMethod
lazy from fslbench.protocols.noisy_labels.protocol import NoisyLabelProtocol as NoisyLabelProtocol
lazy from fslbench.records import Record as Record
lazy from fslbench.reporting.compare import Comparison as Comparison
lazy from fslbench.reporting.compare import compare as compare
lazy from fslbench.reporting.leaderboard import leaderboard as leaderboard
lazy from fslbench.reporting.report import report as report
lazy from fslbench.reporting.table import load_results as load_results
lazy from fslbench.revisions import read_records as read_records
lazy from fslbench.static_steps import Scalar as Scalar
lazy from fslbench.static_steps import call_after_step as call_after_step
lazy from fslbench.static_steps import compute_on_host as compute_on_host
lazy from fslbench.static_steps import run_step as run_step
lazy from fslbench.static_steps import select_branch as select_branch
lazy from fslbench.studies.study import Study as Study
lazy from fslbench.training.augment import View as View
lazy from fslbench.training.augment import plain as plain
lazy from fslbench.training.autoaugment import AutoAugment as AutoAugment
lazy from fslbench.training.backbones import Backbone as Backbone
lazy from fslbench.training.batches import Batch as Batch
lazy from fslbench.training.ema import Ema as Ema
lazy from fslbench.training.jitter import CropAndJitter as CropAndJitter
lazy from fslbench.training.losses import distances as distances
lazy from fslbench.training.losses import episode_loss as episode_loss
lazy from fslbench.training.losses import forward_corrected_loss as forward_corrected_loss
lazy from fslbench.training.losses import gradient_penalty as gradient_penalty
lazy from fslbench.training.losses import kl_terms as kl_terms
lazy from fslbench.training.network import Network as Network
lazy from fslbench.training.network import mode as mode
lazy from fslbench.training.optimiser import Adam as Adam
lazy from fslbench.training.optimiser import Optimiser as Optimiser
lazy from fslbench.training.optimiser_params import AdamParams as AdamParams
lazy from fslbench.training.optimiser_params import SgdParams as SgdParams
lazy from fslbench.training.optimiser_params import TrainingParams as TrainingParams
lazy from fslbench.training.optimiser_params import ramp as ramp
lazy from fslbench.training.prototypes import prototype_scores as prototype_scores
lazy from fslbench.training.prototypes import query_losses as query_losses
lazy from fslbench.training.selection import low_component as low_component
lazy from fslbench.training.selection import small_loss as small_loss
lazy from fslbench.training.virtual import VirtualStep as VirtualStep

__all__ = sorted(name for name in globals() if not name.startswith("_"))

from fslbench.source_tracking import tracker as _tracker

_tracker.install()
