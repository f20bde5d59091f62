"""The public API. `__init__.py` reads this stub and imports each name on first access."""

from .data.check import check_data as check_data
from .data.download import fetch_data as fetch_data
from .errors import RunsFailed as RunsFailed
from .errors import UsageError as UsageError
from .hashing import content_digest as content_digest
from .interop.module import as_module as as_module
from .method import Batch as Batch
from .method import Method as Method
from .method import MethodConfig as MethodConfig
from .method import OptimizerName as OptimizerName
from .method import Prediction as Prediction
from .method import Task as Task
from .method import TrainableMethod as TrainableMethod
from .model.access import EmbeddingsModel as EmbeddingsModel
from .model.access import GradientsModel as GradientsModel
from .model.access import LogitsModel as LogitsModel
from .model.access import WeightsModel as WeightsModel
from .model.backbones.base import Backbone as Backbone
from .model.backbones.base import BackboneConfig as BackboneConfig
from .model.backbones.state_dicts import read_state_dict as read_state_dict
from .model.info import ModelInfo as ModelInfo
from .optimizers import Optimizer as Optimizer
from .prompts.checkpoints import Checkpoint as Checkpoint
from .prompts.class_texts import ClassTexts as ClassTexts
from .prompts.learned import read_context as read_context
from .prompts.learned import read_context_texts as read_context_texts
from .report.comparison import compare as compare
from .report.leaderboard import leaderboard as leaderboard
from .report.plots import plot as plot
from .report.verification import verify as verify
from .results.schema import Result as Result
from .runs.api import evaluate as evaluate
from .runs.api import generate as generate
from .runs.dry_run import dry_run as dry_run
from .runs.embedding import embed as embed
from .runs.prediction import predict as predict
from .runs.training import train as train
from .service.server.api import serve as serve
from .views.generated import CachedVariations as CachedVariations
from .views.generated import FolderVariations as FolderVariations
from .views.images import Images as Images
from .views.rendering import Views as Views
from .views.shots import Shots as Shots

__version__: str
