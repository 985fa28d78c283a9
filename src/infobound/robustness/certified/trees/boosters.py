"""The trees of XGBoost's and LightGBM's classifiers. Neither library is imported."""

import json
from typing import Any

import numpy as np

from infobound.robustness.certified.trees.nodes import Tree, after_float32


def xgboost_trees(model: Any) -> list[Tree]:
    booster, outputs = model.get_booster(), np.eye(len(model.classes_))
    if (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"].get("model", {})
    if "trees" not in stored or not np.isnan(model.missing):
        return []
    trees, groups = [], outputs[-1 - max(stored["tree_info"], default=0) :]
    for tree, group in zip(stored["trees"], stored["tree_info"], strict=True):
        if any(tree["split_type"]) or int(tree["tree_param"]["size_leaf_vector"]) > 1:
            return []
        numbers = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
        children = np.column_stack([tree["left_children"], tree["right_children"]])
        thresholds = after_float32(np.nextafter(numbers, -np.inf))  # An equal value goes right.
        trees.append(
            Tree(children, np.array(tree["split_indices"]), thresholds, np.outer(numbers, groups[group]))
        )
    return trees


def lightgbm_trees(model: Any) -> list[Tree]:
    stored, trees = model.booster_.dump_model(), []
    groups = np.eye(len(model.classes_))[-stored["num_tree_per_iteration"] :]
    for place, tree in enumerate(stored["tree_info"]):
        nodes, children = [tree["tree_structure"]], []
        for node in nodes:
            if (
                node.get("decision_type", "<=") != "<="
                or node.get("missing_type") == "Zero"
                or "leaf_coeff" in node
            ):
                return []
            children.append([len(nodes), len(nodes) + 1] if "left_child" in node else [-1, -1])
            nodes += [node[side] for side in ("left_child", "right_child") if side in node]
        features, thresholds, values = (
            np.array([node.get(key, 0) for node in nodes])
            for key in ("split_feature", "threshold", "leaf_value")
        )
        trees.append(
            Tree(np.array(children), features, thresholds, np.outer(values, groups[place % len(groups)]))
        )
    return trees
