"""Reading of a phylogenetic tree in Newick or NEXUS format."""

import io
import os
import re
import sys
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
lazy import dendropy

from hillside.arguments import validate_size
from hillside.array_types import IntArray
from hillside.data.species_metadata import Phylogeny
from hillside.errors import InputError, ParameterError
from hillside.io.metadata.names import NameIndex
from hillside.io.options import ReadContext
from hillside.io.tables.delimited import decode_content
from hillside.io.tables.sources import Content, load_content
from hillside.messages import format_count, quote_value

MAX_TIPS = 500_000
_ULTRAMETRIC_TOLERANCE = 0.01
_ROUNDING_TOLERANCE = 1e-6
_TREES_BLOCK = re.compile(r"(?is)\bbegin\s+trees\b.*?(?:;\s*end(?:block)?\s*;|\Z)")
_LINK_COMMAND = re.compile(r"(?i)(?<=[;\]])(\s*)link\b[^;]*;?")
_SPACE_IN_LABEL = re.compile(r"(?<=[\w.×]) +(?=[\w×])")


@dataclass(frozen=True, eq=False)
class LabeledTree:
    """A tree as in its file. A missing branch length is NaN."""

    tree: Phylogeny
    tips: NameIndex

    def select_tips(self, indices: IntArray, context: ReadContext) -> Phylogeny:
        """Prune to the tips `indices`, drop the stem above them, and scale the height to 1."""
        tree, source = self.tree.select_tips(indices), self.tips.source
        if len(indices) == 1:
            return replace(tree, lengths=np.ones(1))
        lengths = np.append(tree.lengths[:-1], 0)
        is_invalid = ~np.isfinite(lengths) | (lengths < -_ROUNDING_TOLERANCE)
        if is_invalid.any():
            node = tip = int(is_invalid.argmax())
            while tip >= len(indices):
                tip = int((tree.parents == tip).argmax())
            problem = "a negative length" if lengths[node] < 0 else "no branch length"
            raise InputError(
                f"{source} has {problem} on {format_count(int(is_invalid.sum()), 'edge')}, as on "
                f"the path to {quote_value(self.tips.names[indices[tip]])}. Phylogenetic "
                "diversity needs a length of at least 0 on every branch."
            )
        tree = replace(tree, lengths=np.maximum(lengths, 0))
        depths = tree.compute_depths()[: len(indices)]
        height = depths.max()
        if height == 0:
            raise InputError(f"{source} has branch lengths of 0 between all detected species.")
        choice = f"The {len(indices):,} species span a height of {height:.4g} in {source}."
        if depths.min() < (1 - _ULTRAMETRIC_TOLERANCE) * height:
            choice += (
                f" It is not ultrametric: the shallowest tip is at {depths.min():.4g}, and counts "
                "as that fraction of a lineage."
            )
        context.record_choice(choice)
        return replace(tree, lengths=tree.lengths / height)


def read_tree(data: Any, context: ReadContext) -> LabeledTree:
    """Read a path, an open file, or a Newick string."""
    content = _load_tree_content(data, context)
    text = decode_content(content, None).strip()
    validate_size(content.source, text.count(","), MAX_TIPS, "tips", "Give one pruned tree.")
    validate_size(content.source, text.count("("), 2 * MAX_TIPS, "internal nodes")
    nodes = list(_parse_tree(text, content.source).postorder_node_iter())
    nodes.sort(key=lambda node: not node.is_leaf())  # A stable sort keeps parents after children.
    node_indices = {id(node): index for index, node in enumerate(nodes)}
    names = [node.label or "" for node in nodes if node.is_leaf()]
    tree = Phylogeny(
        np.array([node_indices.get(id(node.parent_node), -1) for node in nodes]),
        np.array([node.edge.length for node in nodes], dtype=float),
        len(names),
    )
    return LabeledTree(tree, NameIndex(content.source, names))


def _load_tree_content(data: Any, context: ReadContext) -> Content:
    if isinstance(data, io.IOBase):
        text = data.read()
        return Content("the open tree file", text.encode() if isinstance(text, str) else text)
    if isinstance(data, str) and data.rstrip().endswith(";"):
        return Content("the tree", data.encode())
    if isinstance(data, str | os.PathLike):
        return load_content(data, context)
    raise ParameterError("tree", type(data).__name__, "a path or a Newick string")


def _parse_tree(text: str, source: str) -> Any:
    is_nexus = text[:6].upper() == "#NEXUS"
    if is_nexus:
        # DendroPy loops forever in a truncated TAXA block or LINK command, and needs neither.
        blocks = list(_TREES_BLOCK.finditer(text))
        line_count = text.count("\n", 0, blocks[0].start()) if blocks else 0
        text = "#NEXUS " + "\n" * line_count + "\n".join(block[0] for block in blocks)
        text = _LINK_COMMAND.sub(r"\1", text)
    else:
        if "(" not in text:
            raise InputError(f"{source} is not a Newick tree, such as ((a:1,b:1):1,c:2);")
        # Newick requires quotes around a label with spaces, but many programs omit them.
        text = _SPACE_IN_LABEL.sub("_", text).removesuffix(";") + ";"
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(recursion_limit + 2 * text.count("("))  # DendroPy recurses by depth.
    try:
        reader = dendropy.Tree.yield_from_files(
            [io.StringIO(text)],
            schema="nexus" if is_nexus else "newick",
            preserve_underscores=True,
            extract_comment_metadata=False,
            suppress_leaf_node_taxa=not is_nexus,
        )
        trees = list(islice(reader, 2))
    except dendropy.DataParseError as error:
        raise InputError(
            f"{source} is not a valid tree at line {error.line_num}, column {error.col_num}: "
            f"{error.message[:200]}"
        ) from None
    finally:
        sys.setrecursionlimit(recursion_limit)
    if len(trees) != 1:
        raise InputError(
            f"{source} holds {'several trees' if trees else 'no tree'}. Give one, such as the "
            "maximum clade credibility tree."
        )
    if is_nexus:
        for node in trees[0].leaf_node_iter():
            node.label = node.taxon and node.taxon.label
    return trees[0]
