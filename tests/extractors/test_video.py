from itertools import product

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from running import load, values
from support import read_frames

from erc_platform.corpora.fake import write_clip
from erc_platform.extractors import FaceCnn3d, FaceFrames, Faces
from erc_platform.extractors.base import Row, Turn
from erc_platform.extractors.video.faces import decode_crop
from erc_platform.extractors.video.retinaface import MobileNet
from erc_platform.io.media import Segment
from erc_platform.pretrained import locate

MEAN = (104, 117, 123)


@pytest.fixture
def weights(shared):
    return str(shared / "models" / "retinaface_mnet025.onnx")


@pytest.fixture
def crowd(sample):
    return Segment(str(sample / "dev_splits_complete" / "dia29_utt2.mp4"), "")


def opencv_outputs(weights, frame):
    network = cv2.dnn.readNetFromONNX(weights)
    network.setInput(cv2.dnn.blobFromImage(frame, mean=MEAN))
    return [output[0] for output in network.forward(["loc", "conf", "landmarks"])]


def opencv_boxes(weights, frame):
    """Left, top, right and bottom, decoded anchor by anchor."""
    offsets, scores, _ = opencv_outputs(weights, frame)
    anchors = [
        (x + stride / 2, y + stride / 2, size)
        for stride, sizes in [(8, (16, 32)), (16, (64, 128)), (32, (256, 512))]
        for y, x, size in product(range(0, frame.shape[0], stride), range(0, frame.shape[1], stride), sizes)
    ]
    boxes = []
    for (x, y, size), (dx, dy, dw, dh) in zip(anchors, offsets, strict=True):
        width, height = size * np.exp(0.2 * dw), size * np.exp(0.2 * dh)
        boxes.append([x + 0.1 * dx * size - width / 2, y + 0.1 * dy * size - height / 2, width, height])
    kept = np.array(boxes)[list(cv2.dnn.NMSBoxes(boxes, scores[:, 1], 0.6, 0.4))]
    return np.hstack([kept[:, :2], kept[:, :2] + kept[:, 2:]])


@pytest.mark.parametrize("size", [(640, 360), (496, 384), (201, 333)])
def test_the_torch_detector_equals_opencvs(weights, crowd, size):
    frames = [cv2.resize(frame, size) for _, frame in read_frames(crowd, 30, 30)]
    pixels = torch.from_numpy(np.stack(frames) - np.float32(MEAN)).permute(0, 3, 1, 2)
    with torch.no_grad():
        found = MobileNet(weights)(pixels)
    for index, frame in enumerate(frames):
        offsets, scores, landmarks = opencv_outputs(weights, frame)
        for ours, expected in zip(found, (offsets, scores[:, 1], landmarks), strict=True):
            np.testing.assert_allclose(ours[index], expected, atol=1e-3)


@pytest.mark.parametrize("crop", ["all", "largest"])
def test_faces_of_every_fifth_frame_equal_opencvs_boxes(weights, crowd, crop):
    expected, numbers, most = [], [], 0
    for number, frame in read_frames(crowd, 5, 30):
        boxes = 2 * opencv_boxes(weights, cv2.resize(frame, (640, 360), interpolation=cv2.INTER_AREA))
        most = max(most, len(boxes))
        boxes = sorted(boxes, key=lambda box: -(box[2] - box[0]) * (box[3] - box[1]))[: 1 if crop == "largest" else 99]
        expected += boxes
        numbers += [number] * len(boxes)
    assert most > 1
    (row,) = load(Faces(model=weights, crop=crop))([[Turn(video=crowd)]])
    assert list(row.columns["frames"]) == numbers[:30]
    np.testing.assert_allclose(row.columns["boxes"], expected[:30], atol=0.1)


def test_a_crop_shows_its_face_in_the_middle(weights, crowd):
    (row,) = load(Faces(model=weights, max_crops=1))([[Turn(video=crowd)]])
    crop = decode_crop(row.columns["crops"][0], 224)
    left, top, right, bottom = opencv_boxes(weights, np.ascontiguousarray(crop[..., ::-1]))[0]
    assert [(left + right) / 2, (top + bottom) / 2] == pytest.approx([112, 112], abs=15)
    assert bottom - top == pytest.approx(224 / 1.2, abs=25)
    nose = row.columns["landmarks"][0, 4:6]
    assert (row.columns["boxes"][0, :2] < nose).all() and (nose < row.columns["boxes"][0, 2:]).all()


def test_a_clip_with_no_face_is_absent(weights, tmp_path):
    write_clip(tmp_path / "wall.mp4", np.full((6, 90, 160, 3), 128, np.uint8), None)
    (row,) = load(Faces(model=weights))([[Turn(video=Segment(str(tmp_path / "wall.mp4"), ""))]])
    assert (row.status, row.reason) == ("absent", "no face found")


def test_whole_frames_need_no_detector_and_keep_their_colours(tmp_path):
    write_clip(tmp_path / "red.mp4", np.broadcast_to(np.uint8([0, 0, 250]), (150, 32, 48, 3)).copy(), None)
    assert Faces(crop="frame").models() == {}
    (row,) = load(Faces(crop="frame"))([[Turn(video=Segment(str(tmp_path / "red.mp4"), ""))]])
    assert list(row.columns["frames"]) == list(range(0, 150, 5))
    assert decode_crop(row.columns["crops"][0], 224).mean(axis=(0, 1)) == pytest.approx([250, 0, 0], abs=6)


def crops(count, size):
    """An upstream row of lossless crops, and the same as RGB [count, 3, size, size] between 0 and 1."""
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    row = Row({"crops": [cv2.imencode(".png", image)[1].tobytes() for image in images]})
    return Turn(upstream=row), torch.from_numpy(images[..., ::-1].copy()).permute(0, 3, 1, 2) / 255


def timm_features(folder, pixels):
    network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    pixels = torchvision.transforms.functional.normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        return network.forward_head(network.forward_features(pixels), pre_logits=True).numpy()


def test_frame_sequences_equal_timms_features(models):
    turn, pixels = crops(3, 64)
    (found,) = values(FaceFrames(model=str(models / "resnet"), size=64), [turn])
    np.testing.assert_allclose(found, timm_features(models / "resnet", pixels), atol=1e-4)


def test_the_inflated_network_gives_a_still_clip_the_images_features(models):
    turn, pixels = crops(1, 64)
    (found,) = values(FaceCnn3d(network="inflated", model=str(models / "resnet"), size=64), [turn])
    np.testing.assert_allclose(found, timm_features(models / "resnet", pixels)[0], atol=1e-4)


def test_r3d_18_with_random_weights_equals_torchvisions(tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.video.r3d_18().eval()
    torch.save(network.state_dict(), tmp_path / "r3d.pth")
    turn, pixels = crops(7, 32)
    pixels = torchvision.transforms.functional.normalize(
        pixels, (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
    )
    network.fc = torch.nn.Identity()
    with torch.no_grad():
        expected = network(pixels[[0, 2, 4, 6]].transpose(0, 1)[None])[0]
    (found,) = values(FaceCnn3d(model=str(tmp_path / "r3d.pth"), frames=4, size=32), [turn])
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("family", [pytest.param("dinov2", marks=pytest.mark.download), "ViT", "ConvNext"])
def test_face_frames_gives_what_a_transformers_classifier_reads(family, tmp_path):
    if family == "dinov2":
        folder = locate({"model": "facebook/dinov2-small"})["model"].path
        network, size = transformers.AutoModel.from_pretrained(folder), 224
    else:
        vit = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
        shape = vit if family == "ViT" else {"hidden_sizes": [4] * 4, "depths": [1] * 4}
        network = getattr(transformers, f"{family}ForImageClassification")(
            getattr(transformers, f"{family}Config")(**shape)
        )
        folder, size = tmp_path, 32
        network.save_pretrained(folder)
        transformers.ViTImageProcessor(image_mean=[0.2, 0.5, 0.7], image_std=[0.1, 0.3, 0.5]).save_pretrained(folder)
        network.classifier = torch.nn.Identity()
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8))[1].tobytes()
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, do_resize=False, do_center_crop=False)
    with torch.no_grad():
        output = network.eval()(**prepare(decode_crop(jpeg, size), return_tensors="pt"))
    (found,) = values(FaceFrames(model=str(folder), size=size), [Turn(upstream=Row({"crops": [jpeg]}))])
    np.testing.assert_allclose(found, output.pooler_output if family == "dinov2" else output.logits, atol=2e-3)
    if family == "ViT":
        with pytest.raises(ValueError, match="size"):
            load(FaceFrames(model=str(folder)))
