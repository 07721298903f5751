"""To Spark and Hive, names that differ only in case are one column. So an input's files may spell it differently."""

from collections import Counter
from collections.abc import Mapping

from .files import File
from .formats import FileMetadata


def spelled_alike(by_file: Mapping[File, FileMetadata]) -> dict[File, FileMetadata]:
    """With each column as most files spell it, unless some file has two spellings: then they are two columns."""
    layouts, counts, distinct = Counter(tuple(each.kinds) for each in by_file.values()), Counter[str](), set[str]()
    for names, files in layouts.items():
        counts.update(dict.fromkeys(names, files))
        distinct.update(name for name, times in Counter(map(str.lower, names)).items() if times > 1)
    usual = {name.lower(): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    odd = {name: usual[name.lower()] for name in counts if name != usual[name.lower()] and name.lower() not in distinct}
    return {file: renamed(metadata, odd) for file, metadata in by_file.items()}


def renamed(metadata: FileMetadata, names: Mapping[str, str]) -> FileMetadata:
    """Its `own_names` lead back."""
    if not (own := {new: old for old, new in names.items() if old in metadata.kinds}):
        return metadata

    def new(name: str) -> str:
        return names.get(name, name)

    facts = metadata.facts._replace(
        nulls=list(map(new, metadata.facts.nulls)),
        problems={new(name): each for name, each in metadata.facts.problems.items()},
        odd_numbers={new(name): each for name, each in metadata.facts.odd_numbers.items()},
        own_names=own,
    )
    return metadata._replace(kinds={new(name): kind for name, kind in metadata.kinds.items()}, facts=facts)
