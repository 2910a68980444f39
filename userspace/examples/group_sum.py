import numpy as np

import pinbell

group = pinbell.Group()
server = group.server()


def work() -> int:
    server.publish({"part": np.full(1000, group.rank)})
    uris = group.exchange(server.served_at)
    return sum(int(pinbell.Client(uri).fetch()["part"].sum()) for uri in uris)


total = group.run(work)  # calls it again whenever a member has been replaced
if group.rank == 0:
    print(total)
