"""Figures as the magnification paper prints them. Nothing here was measured by us.

The paper: "Lightweight Representation of Motion-Magnified Facial Dynamics for Micro Expression Sensing".
Scores are accuracy, UAR and UF1 in percent, by dataset and then by row; None where it gives none.
"""

Scores = tuple[float | None, float | None, float | None]
Reported = dict[str, dict[str, Scores]]

_FULL = {"casme2": (79.31, 73.44, 75.33), "smic": (68.29, 68.69, 68.41)}

DUAL_BRANCH: Reported = {dataset: {"dual-branch": scores} for dataset, scores in _FULL.items()}

# Table 1
DATASETS = {
    "casme2": {
        "subjects": 24,
        "frames a second": 200,
        "mean frames a clip": 66,
        "clips": 145,
        "negative clips": 88,
        "positive clips": 32,
        "surprise clips": 25,
    },
    "smic": {
        "subjects": 16,
        "frames a second": 100,
        "mean frames a clip": 37,
        "clips": 164,
        "negative clips": 70,
        "positive clips": 51,
        "surprise clips": 43,
    },
}

# Table 2
ALPHA_COMBINATIONS: Reported = {
    "casme2": {
        "low α": (66.21, 61.95, 61.96),
        "high α": (64.14, 58.75, 58.43),
        "every other α": (66.21, 61.95, 62.13),
        "all α, one branch": (69.66, 59.66, 63.01),
        "all α, two branches": _FULL["casme2"],
    },
    "smic": {
        "low α": (60.37, 61.01, 60.61),
        "high α": (61.59, 62.85, 62.55),
        "every other α": (63.41, 65.00, 63.85),
        "all α, one branch": (64.02, 65.30, 64.62),
        "all α, two branches": _FULL["smic"],
    },
}

# Table 3
MODULE_ABLATION: Reported = {
    "casme2": {
        "neither": (62.07, 58.14, 58.07),
        "STM only": (63.45, 62.72, 61.16),
        "CBAM only": (66.90, 63.95, 63.69),
        "STM and CBAM": _FULL["casme2"],
    },
    "smic": {
        "neither": (48.17, 51.67, 47.95),
        "STM only": (62.80, 65.29, 63.08),
        "CBAM only": (55.49, 56.36, 55.43),
        "STM and CBAM": _FULL["smic"],
    },
}

# Table 4
COMPARISON: Reported = {
    "casme2": {
        "dual-branch": _FULL["casme2"],
        "LBP-TOP (2011)": (None, 54.29, 50.26),
        "LBP-SIP (2014)": (None, 52.81, 53.69),
        "CBAMNet (2020)": (69.92, None, None),
        "ELRCN (2018)": (None, 43.96, 50.00),
        "DeiT (2021)": (None, 68.14, 69.94),
        "Light ViT (2022)": (None, 69.97, 72.51),
        "Light ViT, no transfer learning (2022)": (None, 63.48, 65.24),
        "DSTNet (2025)": (73.98, None, 74.24),
        "Dual-ATME (2023)": (81.70, 75.10, 76.50),
        "Vision-GNN (2025)": (None, 71.95, 71.29),
        "AU-guided augmentation (2026)": (73.60, 68.90, None),
        "3D facial reconstruction (2026)": (53.75, None, None),
    },
    "smic": {
        "dual-branch": _FULL["smic"],
        "LBP-TOP (2011)": (None, 52.80, 20.00),
        "LBP-SIP (2014)": (None, 51.42, 44.52),
        "CBAMNet (2020)": (54.84, None, None),
        "3D CNN (2019)": (55.49, None, None),
        "DeiT (2021)": (None, 68.81, 69.70),
        "Light ViT (2022)": (None, 73.56, 71.41),
        "Light ViT, no transfer learning (2022)": (None, 60.18, 62.15),
        "DSSN (2019)": (63.41, None, 64.62),
        "GEME (2020)": (64.63, 60.23, 61.58),
        "DSTNet (2025)": (71.34, None, 72.45),
        "Dual-ATME (2023)": (64.60, 65.80, 64.60),
        "Vision-GNN (2025)": (None, 64.00, 64.35),
        "AU-guided augmentation (2026)": (51.20, 46.60, None),
    },
}

# Table 5: parameters and multiply-accumulates
LAYER_COSTS = {
    "STM: convolution": (3, 301_056),
    "STM: batch-norm, ReLU, residual": (2, 0),
    "Branch A: stage 1": (468, 5_419_008),
    "Branch A: stage 2": (5_328, 16_257_024),
    "Branch A: stage 3": (55_680, 43_352_064),
    "Branch A: CBAM, pooling": (8_241, 17_796),
    "Branch A: linear": (401_472, 401_408),
    "Branch A, in all": (471_189, 65_447_300),
    "Branch B, in all": (471_189, 65_447_300),
    "Classifier": (387, 384),
    "Total": (942_770, 131_196_040),
}

# Table 6: millions of parameters
MODEL_SIZES = {
    "dual-branch": "0.94",
    "ResNet18": "11.7",
    "VGG16": "138.3",
    "AlexNet": "61.1",
    "MobileNet V2": "3.5",
    "CNN-LSTM (2016)": "4.62",
    "ELRCN (2018)": "219",
    "DSSN (2019)": "0.97",
    "DeiT (2021)": "55.0",
    "Light ViT (2022)": "5.6",
    "Dual-ATME (2023)": "4.8",
    "DSTNet (2025)": "over 3.15",
    "Vision-GNN (2025)": "7.1",
}
