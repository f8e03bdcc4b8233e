"""The settings with which earlier releases ran a command, so that their runs still resume."""

from typing import Any

from jaxcnn.style.config import StyleConfig

_VERSION_1_DEFAULTS: dict[str, Any] = {
    "content_weight": 0.05,
    "edge_weight": 0,
    "face_weight": 0,
    "optimizer": "lbfgs",
    "schedule": (30, 50, 26, 14, 8, 4),
}
# The values that 0.5.0 and 0.6.0 had in the recipes that have changed since.
_EARLIER_RECIPES: dict[str, dict[str, Any]] = {
    "tutorial-fast": {"schedule": (34, 28, 18), "learning_rate": 0.02, "gram_damping": 0},
}


def _apply_0_6_0_defaults(config: StyleConfig) -> StyleConfig:
    """Return `config` with 0.6.0's value for each setting that the user did not give."""
    settings: dict[str, Any] = {}
    if "learned_steps" not in config.model_fields_set:
        settings["learned_steps"] = 4
    for recipe_name, earlier_settings in _EARLIER_RECIPES.items():
        recipe = StyleConfig.load(recipe_name)
        if config.scaling == recipe.scaling and config.optimizer == recipe.optimizer:
            settings |= {
                name: value
                for name, value in earlier_settings.items()
                if getattr(config, name) == getattr(recipe, name)
            }
    return config.model_copy(update=settings)


def apply_version_1_defaults(config: StyleConfig) -> StyleConfig:
    """Return `config` with 0.4.0's value for each setting that the user did not give."""
    config = _apply_0_6_0_defaults(config)
    if config.optimizer_model:
        return config
    unset_names = _VERSION_1_DEFAULTS.keys() - config.model_fields_set
    settings = {name: _VERSION_1_DEFAULTS[name] for name in unset_names}
    fast_schedule = _EARLIER_RECIPES["tutorial-fast"]["schedule"]
    if config.scaling == "tutorial" and config.schedule == fast_schedule:
        settings["schedule"] = _VERSION_1_DEFAULTS["schedule"]
        settings["steps"] = 18 if config.steps == "auto" else config.steps  # At every size.
    return StyleConfig.load(config, **settings)


def list_earlier_configs(config: StyleConfig) -> list[StyleConfig]:
    """Return the configs that the same command had in earlier releases, the newest first."""
    return [_apply_0_6_0_defaults(config), apply_version_1_defaults(config)]
