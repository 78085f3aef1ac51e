import cv2
import numpy as np
import torch
import trees

from mer_core import Study, grad_cam, load_params


def test_each_map_is_plain_grad_cam_through_the_clips_own_fold_model(tmp_path):
    study = Study(load_params("smoke", {"data": [trees.table(tmp_path)]}))
    folds = study.fold_models(study.params.dual_branch)
    (picture, _), lit = grad_cam(folds), 0
    for fold in folds:
        network, clip, features = fold.network, fold.held_out[0], []
        for branch in network.branches:
            branch.attention.register_forward_hook(lambda _, __, output, seen=features: seen.append(output))
        gradients = torch.autograd.grad(network(torch.tensor(fold.held_out_inputs[:1])).max(), features)
        for feature, gradient, shown in zip(features, gradients, picture[clip][1:], strict=True):
            heat = cv2.resize(
                (gradient.mean((2, 3), keepdim=True) * feature).sum(1).relu()[0].detach().numpy(), (32, 32)
            )
            np.testing.assert_allclose(
                shown, cv2.resize((heat - heat.min()) / (np.ptp(heat) + 1e-9), (112, 112)), atol=0.01
            )
            lit += shown.any()
    assert lit
