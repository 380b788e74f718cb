"""Does each card train real models: fast enough, and right in every bit?"""


def test_framework_computes_on_this_card(gpu):
    """TensorFlow or PyTorch must really train on this card.

    A framework that cannot find its CUDA libraries silently falls back to the CPU.
    """
    gpu.check("resnet.device")


def test_model_learns(gpu):
    gpu.check("resnet.loss")


def test_training_is_fast_enough(gpu):
    gpu.check("resnet.speed")


def test_transformer_is_fast_enough(gpu):
    """The card must train a transformer at enough tokens a second.

    This needs PyTorch. Without that, the certificate lists it as not tested.
    """
    gpu.check("transformer.speed")


def test_every_step_gives_the_same_bits_again(gpu):
    """A training step that is repeated on the card must give the same gradients, bit for bit.

    A card can pass every stress test, and still compute wrongly in real training.
    """
    gpu.check("training.replay")


def test_card_computes_the_same_bits_as_like_cards(gpu):
    """Training from one seed must give the same bits on this card as on comparable cards.

    This finds a card that makes the same error every time, which repeating its steps cannot.
    """
    gpu.check("training.agreement")
