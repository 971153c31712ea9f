"""The types of module.cpp. An array is dense f32, and offers DLPack."""

from collections.abc import Callable, Sequence
from enum import Enum

version: str
schedules: str

ShapeScale = Enum("ShapeScale", "mup keller moonshot")
Role = Enum("Role", "hidden embedding head gain bias")
Kind = Enum("Kind", "none gain shift projection bias")

class Settings:
    lr: float
    adam_lr: float
    weight_decay: float
    momentum: float | None
    nesterov: bool
    beta1: float
    beta2: float
    ns_steps: int
    shape_scale: ShapeScale
    per_head: bool
    split_qkv: bool
    logit_bound: float
    cap: float
    floor: float
    scale_lr: float
    def validate(self) -> None: ...

class LogitFactor:
    def __init__(self, kind: Kind, width: int, head_size: int, heads: int, /) -> None: ...

class Place:
    def __init__(self, threads: int | None = None, gpu: int | None = None, stream: int = 0) -> None: ...

class Batch:
    def add(
        self,
        weight: object,
        gradient: object,
        name: str,
        role: Role,
        layout: str,
        projections: int,
        heads: int,
        factor: LogitFactor,
    ) -> None: ...

def defaults(name: str, /) -> Settings: ...
def check_view(layout: str, sizes: Sequence[int], blocks: int, /) -> None: ...
def batch(
    settings: Settings,
    precision: str,
    is_on_gpu: bool,
    steps_taken: int,
    coefficients: Sequence[float] | None,
    is_transposed: bool,
    lend: Callable[[str, str, list[int]], object],
) -> Batch: ...
def step(batches: Sequence[Batch], place: Place, /) -> None: ...
def project(batches: Sequence[Batch], place: Place, /) -> float: ...
def polar(
    result: object, matrices: object, schedule: int | None, steps: int | None, precision: str, place: Place
) -> None: ...
