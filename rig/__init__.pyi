"""The public names. `__init__.py` reads this file, and imports each name on first use."""

from .campaign.run_directory import Run as Run
from .campaign.sweep import Sweep as Sweep
from .campaign.traces import RelayTrace as RelayTrace
from .commands.build import build as build
from .commands.check import check as check
from .commands.check import list_equipment as list_equipment
from .commands.compare import compare as compare
from .commands.compile import compile as compile
from .commands.compile import export_header as export_header
from .commands.flash import flash as flash
from .commands.import_network import import_network as import_network
from .commands.init import init as init
from .commands.inspect import inspect as inspect
from .commands.qualify import qualify as qualify
from .commands.report import report as report
from .commands.reproduce import reproduce as reproduce
from .commands.run import run as run
from .commands.scan import scan as scan
from .commands.score import score as score
from .commands.simulate import simulate as simulate
from .commands.stress import stress as stress
from .commands.sweep import sweep_setting as sweep_setting
from .commands.train import export_rows as export_rows
from .commands.train import train as train
from .commands.verify import verify as verify
from .errors import InputError as InputError
from .errors import RigError as RigError
from .events import Events as Events
from .records import read_record as read_record
from .records.plan_source import DataSet as DataSet
from .records.record import Record as Record
from .relay.compiler import compile_trees as compile_trees
from .relay.registry import load_table as load_table
from .relay.table import Table as Table
from .simulation.study import Study as Study
from .simulation.study import load_study as load_study

__version__: str
