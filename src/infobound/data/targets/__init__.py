"""Labels computed from metadata, such as `hw(sbox(plaintext[0] ^ key[0]))`: the parser, the arithmetic, the laws."""
