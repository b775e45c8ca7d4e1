from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from inputs.pictures import png
from textblind import Classifier, Settings
from textblind.models.runtime.streams import divided


@pytest.fixture
def six_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(6)
    yield
    torch.set_num_threads(before)


def with_threads(part):
    torch.ones(100_000).sum()
    return part, torch.get_num_threads()


def test_streams_share_the_threads_and_leave_other_threads_all_of_them(six_threads):
    assert divided(with_threads, range(7)) == [([0, 1, 2], 2), ([3, 4], 2), ([5, 6], 2)]
    assert divided(with_threads, range(2)) == [([0, 1], 6)]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(with_threads, []).result() == ([], 6)


def test_a_batch_in_streams_gives_each_image_its_own_answer(six_threads, small):
    classifier = Classifier(settings=Settings(**small, batch_size=5, precision="fp32"))
    images = [png(seed) for seed in range(5)]
    alone = np.concatenate([classifier.embed_images([image]) for image in images])
    np.testing.assert_allclose(classifier.embed_images(images), alone, atol=1e-5)
    assert (classifier.embed_images(images) @ alone.T).argmax(1).tolist() == [0, 1, 2, 3, 4]
