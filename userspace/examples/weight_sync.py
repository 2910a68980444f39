import numpy as np

import pinbell

weights = {"table": np.ones((50_000, 128), np.float32)}
with pinbell.Server() as server:  # in the trainer
    server.publish(weights)  # takes a snapshot; again after each step
    client = pinbell.Client(server.served_at)  # in any process that has the URI
    rows = client.gather([7, 42, 7])["table"]  # or fetch(), fetch_into(state_dict), view()
    pinbell.save(client.fetch(), "weights.safetensors")
print(rows.shape, pinbell.load("weights.safetensors")["table"].size)
