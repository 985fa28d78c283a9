"""Simulated AES devices that mislead a default evaluation, each with what is true of it."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

import infobound as ib
from infobound.data.targets.ciphers import aes
from oracles.captures import HW, KEY, SBOX, random_bytes

INV_SBOX = np.argsort(SBOX).astype(np.uint8)


def with_outputs(rng, x, outputs, **fields):
    """Each row gets a random key, and the plaintext that leads to its S-box outputs."""
    outputs = outputs.reshape(len(x), -1)
    key = random_bytes(rng, *outputs.shape)
    return ib.Dataset(
        x.astype(np.float32), fields={"plaintext": INV_SBOX[outputs] ^ key, "key": key, **fields}
    )


def weights_of(rng, values, spare=4, gain=1.0):
    x = rng.normal(size=(len(values), values.shape[1] + spare))
    x[:, : values.shape[1]] += gain * HW[values]
    return x


def three_hidden_shares(rng, rows=200_000, samples=20):
    """The byte leaks 0.57 bit, and falls in 22 traces."""
    shares, x = random_bytes(rng, rows, 3), rng.normal(0, (2 / 30) ** 0.5, (rows, samples))
    x[:, [1, 4, samples - 2]] += HW[shares]
    return with_outputs(rng, x, np.bitwise_xor.reduce(shares, 1))


def oversampled_shares(rng, rows=20_000, each=200):
    """The weight leaks 0.105 bit, and the byte falls in 109 traces."""
    shares = random_bytes(rng, rows, 2)
    x = rng.normal(size=(rows, 2 * each)) + (3 / each) ** 0.5 * np.repeat(HW[shares], each, axis=1)
    return with_outputs(rng, x, shares[:, 0] ^ shares[:, 1])


def added_shares(rng, rows=6000):
    """The shares are m and y + m. The byte leaks 0.17 bit."""
    (outputs, mask), x = random_bytes(rng, 2, rows), rng.normal(size=(rows, 50))
    x[:, [5, 25]] += 3 * HW[np.c_[mask, outputs + mask]]
    return with_outputs(rng, x, outputs)


def one_delay(rng, rows=20_000, width=16):
    """A delay of up to 100 samples follows a part that is in line. Each weight leaks 0.29 bit; 41 traces."""
    outputs, delay = random_bytes(rng, rows, width), rng.integers(101, size=rows)
    shape = gaussian_filter1d(rng.normal(size=400), 1)
    work = np.tile(2 * shape / shape.std(), (rows, 1))
    work[:, 205 : 205 + 6 * width : 6] += 0.5 * (HW[outputs] - 4.0)
    x = np.c_[work[:, :100], np.take_along_axis(work, 200 - delay[:, None] + np.arange(200), 1)]
    return with_outputs(rng, x + rng.normal(size=x.shape), outputs)


def shuffled(rng, rows=20_000, width=16, known=False):
    """Each slot leaks its index too. Of 16 bytes, each weight leaks 0.12 bit; 93 traces."""
    outputs, order = random_bytes(rng, rows, width), np.argsort(rng.random((rows, width)), axis=1)
    x = rng.normal(size=(rows, width, 5))
    x[:, :, 0] += 0.5 * HW[np.take_along_axis(outputs, order, 1)]
    x[:, :, 1:] += 2 * (order[:, :, None] >> np.arange(4) & 1)
    return with_outputs(
        rng, x.reshape(rows, -1), outputs, **{"order": order.astype(np.uint8)} if known else {}
    )


def overwritten_plaintext(rng, rows=20_000, width=16):
    """The S-box output overwrites the plaintext. Each change leaks 0.79 bit, and correlation needs 18 traces."""
    plaintext, key = random_bytes(rng, 2, rows, width)
    x = weights_of(rng, SBOX[plaintext ^ key] ^ plaintext)
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": key})


def strong_last_round(rng, rows=5000):
    """The first round leaks faintly, and three bytes of the last at an SNR of 8."""
    plaintext, key = random_bytes(rng, 2, rows, 16)
    ciphertext = random_bytes(rng, rows, 16)
    last = INV_SBOX[ciphertext ^ aes.key_schedule(key)[:, -1]][:, :3]
    x = np.c_[weights_of(rng, SBOX[plaintext ^ key], gain=0.09), weights_of(rng, last, gain=2)]
    return ib.Dataset(x, fields={"plaintext": plaintext, "ciphertext": ciphertext, "key": key})


def first_round(rng, key, rows=600):
    plaintext = random_bytes(rng, rows, 16)
    fields = {"plaintext": plaintext, "ciphertext": aes.encrypt(plaintext, key), "key": key}
    return ib.Dataset(weights_of(rng, SBOX[plaintext ^ key[:16]]), fields=fields)


def decryption(rng, rows=600):
    """Its input holds ciphertexts, and all of the last round key leaks."""
    output = random_bytes(rng, rows, 16)
    given = aes.encrypt(output, KEY)
    x = weights_of(rng, INV_SBOX[given ^ aes.key_schedule(KEY)[-1]])
    return ib.Dataset(x, fields={"plaintext": given, "ciphertext": output, "key": KEY})
