"""The decision trees inside a classifier."""

from dataclasses import replace
from typing import Any

import numpy as np

from infobound.robustness.certified.predictors import behind_scalers, library_class, transformed
from infobound.robustness.certified.trees.boosters import lightgbm_trees, xgboost_trees
from infobound.robustness.certified.trees.nodes import Tree, after_float32

BOOSTERS = {"XGBClassifier": xgboost_trees, "LGBMClassifier": lightgbm_trees}
# The classes whose logits are the sum of their trees, and those whose probabilities are the mean.
SUMS = (*BOOSTERS, "GradientBoostingClassifier", "HistGradientBoostingClassifier")
MEANS = ("DecisionTreeClassifier", "ExtraTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier")


def deciding_class(model: Any) -> str | None:
    """That of the classifier whose answers these are. Boosting from another model's answers is more than trees."""
    classifier = behind_scalers(model)[1]
    return library_class(classifier) if getattr(classifier, "init", None) in (None, "zero") else None


def trees_of(model: Any, probes: np.ndarray) -> list[Tree]:
    """Its trees, or none if it is more than trees. `probes` are inputs that span the data's range of each feature."""
    if read := BOOSTERS.get(library_class(model) or ""):
        return read(model)
    if not any(kind.__module__.startswith("sklearn.") for kind in type(model).__mro__):
        return []
    if hasattr(model, "steps"):
        return _in_pipeline(model, probes)
    if getattr(model, "n_features_in_", None) != probes.shape[1] or hasattr(model, "final_estimator_"):
        return []
    if hasattr(model, "tree_"):
        shares = model.tree_.value[:, 0]
        return [_tree(model.tree_, shares / shares.sum(1, keepdims=True).clip(1e-300))]
    if hasattr(model, "_predictors") or isinstance(getattr(model, "estimators_", None), np.ndarray):
        return _boosted(model)
    if hasattr(model, "estimators_"):
        return _averaged(model, model.estimators_, probes)
    if hasattr(model, "calibrated_classifiers_"):
        return _averaged(model, [each.estimator for each in model.calibrated_classifiers_], probes)
    return trees_of(getattr(model, "best_estimator_", getattr(model, "estimator_", None)), probes)


def _tree(tree: Any, values: np.ndarray) -> Tree:
    children = np.column_stack([tree.children_left, tree.children_right])
    return Tree(children, tree.feature, after_float32(tree.threshold), values)


def _boosted(model: Any) -> list[Tree]:
    """Each round has a tree for each class, or one for the second of two."""
    if getattr(model, "is_categorical_", None) is not None:
        return []
    trees = []
    for stage in model._predictors if hasattr(model, "_predictors") else model.estimators_:
        for member, output in zip(stage, np.eye(len(model.classes_))[-len(stage) :], strict=True):
            if hasattr(member, "tree_"):
                trees.append(_tree(member.tree_, model.learning_rate * member.tree_.value[:, 0] * output))
                continue
            nodes = member.nodes
            children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.intp)
            children[nodes["is_leaf"] > 0] = -1
            trees.append(
                Tree(children, nodes["feature_idx"], nodes["num_threshold"], np.outer(nodes["value"], output))
            )
    return trees


def _averaged(model: Any, members: list[Any], probes: np.ndarray) -> list[Tree]:
    """Forests, bagging, whose members see some of the features, and AdaBoost, whose members vote."""
    trees, votes = [], np.eye(len(model.classes_))
    seen = getattr(model, "estimators_features_", [np.arange(probes.shape[1])] * len(members))
    for place, member in enumerate(members):
        own = trees_of(member, probes[:, seen[place]])
        if not own or own[0].values.shape[1] != len(votes):
            return []
        for tree in own:
            values = tree.values / len(own)
            if hasattr(model, "estimator_weights_"):
                values = model.estimator_weights_[place] * votes[values.argmax(1)]
            trees.append(replace(tree, features=seen[place][tree.features.clip(0)], values=values))
    return trees


def _in_pipeline(pipeline: Any, probes: np.ndarray) -> list[Tree]:
    """The last step's trees, if the earlier steps only shift and stretch each feature."""
    scaled = transformed([step for _, step in pipeline.steps[:-1]], probes)
    if np.shape(scaled) != probes.shape or not hasattr(scaled, "__array__"):
        return []
    scaled = np.asarray(scaled, np.float64)
    spreads = np.ptp(scaled, axis=0)
    slopes = np.ptp(probes, axis=0) / np.where(spreads, spreads, np.inf)
    offsets = probes.min(0) - slopes * scaled.min(0)
    if not np.allclose(scaled * slopes + offsets, probes):
        return []
    return [
        replace(tree, thresholds=tree.thresholds * slopes[split] + offsets[split])
        for tree in trees_of(pipeline[-1], scaled)
        for split in [tree.features.clip(0)]
    ]
