"""Train only the last layer of a Keras model, and export the result. Run: python examples/keras_policy.py"""

import keras

import es_engine as es

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((4,)),
        keras.layers.Dense(16, activation="tanh", trainable=False),
        keras.layers.Dense(2),
    ]
)
run = es.train("CartPole-v1", policy=model, generations=50, out="runs/keras")
print(es.export(run, "policy.keras"))
