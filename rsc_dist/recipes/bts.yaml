# BTS: CLAP's embeddings of the audio and of a prompt, joined.
extends: audio-clap
text: {backbone: clap}
