"""Keeps 32 clients at work while they and their daemon are killed. `make soak` runs this.

Storms, in which the daemon restarts every few seconds, alternate with calms, in which it lives long enough for a leak
in its process to show. A leak in what it hands on shows from one calm to the next. Clients are killed throughout.
Each storm and its calm have one transport.
"""

import argparse
import collections
import multiprocessing
import os
import random
import signal
import time

import tensord
from soak import gauges, roles
from support import Supervisor, wait_for_stats, wait_until
from support.transports import TRANSPORT_FLAGS, transport_in_use

FLAGS = ("--memory", "512M", "--transit-seconds", 1, "--threads", 2)
CALM_SHARE = 0.6
LEAST_CALM_S = 120  # The daemon takes half a minute to give pages back.
MOST_STALL_S = 60
PAUSE_S = 0.045  # Between a client's rounds, on average. The whole then takes about half a core.


def work(address, ledger, place):
    kind, i = roles.CAST[place]
    parent, client, role = os.getppid(), None, None
    while os.getppid() == parent:
        with roles.allowing("UNAVAILABLE"), roles.allowing("DEADLINE_EXCEEDED"):
            client = client or tensord.connect(address, label=f"{kind.__name__} {i}")
            role = role or kind(client, ledger, i)
            role.round()
            ledger.rounds[place] += 1
        time.sleep(0 if ledger.is_hurried[place] else random.uniform(0, 2 * PAUSE_S))


class Soak:
    def __init__(self, service):
        self.service, self.client, self.ledger = service, service.connect(), roles.Ledger()
        self.workers, self.events = {}, collections.Counter()
        self.now_s, self._clock = 0, time.monotonic()
        self._progress = {}
        roles.prepare(self.client)

    def start(self, place):
        arguments = self.service.address, self.ledger, place
        self.workers[place] = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        self.workers[place].start()

    def kill(self, place):
        worker = self.workers.pop(place)
        worker.kill()
        worker.join()
        assert worker.exitcode == -signal.SIGKILL, f"{roles.CAST[place]} failed; its error is above"

    def hurry(self, places):
        """A client mostly sleeps, so those whom a kill is to catch at work are told to stop doing so."""
        for place in places:
            self.ledger.is_hurried[place] = True
        time.sleep(random.uniform(1, 2.5) * PAUSE_S)

    def relax(self):
        for place in self.workers:
            self.ledger.is_hurried[place] = False

    def kill_a_client(self):
        place = random.randrange(len(roles.CAST))
        self.hurry([place])
        self.kill(place)
        self.start(place)
        self.relax()
        self.events["clients killed"] += 1

    def restart(self):
        self.hurry(random.sample(range(len(roles.CAST)), 8))
        how = random.choice(["kill", "kill", "kill", "stop"])
        getattr(self.service, how)()
        self.relax()
        self.events["daemons killed" if how == "kill" else "daemons stopped"] += 1
        if random.random() < 0.2:
            self.service.launch()
            time.sleep(random.uniform(0, 0.02))
            self.service.kill()
            self.events["daemons killed while starting"] += 1
        self.service.start()

    def tick(self):
        """Time for which everything was paused does not count."""
        before, self._clock = self._clock, time.monotonic()
        self.now_s += min(self._clock - before, 3)
        for place, worker in self.workers.items():
            assert worker.is_alive(), f"{roles.CAST[place]} failed; its error is above"
            n_rounds, since_s = self._progress.get(place, (-1, 0))
            if self.ledger.rounds[place] > n_rounds:
                self._progress[place] = self.ledger.rounds[place], self.now_s
            else:
                assert self.now_s - since_s < MOST_STALL_S, f"{roles.CAST[place]} has stalled"

    def phase(self, kind, seconds):
        """Returns what the gauges read during it."""
        end_s, samples = self.now_s + seconds, []
        while self.now_s < end_s:
            if kind == "storm" and (not samples or random.random() < 0.5):
                self.restart()
            self.kill_a_client()
            time.sleep(random.uniform(0, min(0.6, seconds / 4)))
            samples.append(gauges.read(self.service, self.client))
            self.tick()
        return samples

    def audit(self):
        for kind, i in roles.CAST:
            kind(self.client, self.ledger, i).audit()
        n_crashes = self.events["daemons killed"] + self.events["daemons stopped"]
        for i in range(roles.N_QUEUES):
            assert self.ledger.repeats[i] <= self.ledger.put_doubts[i] + n_crashes, f"queue/{i} repeats its items"

    def check_that_nothing_is_left(self):
        wait_until(lambda: not self.client.list("litter/"), lambda: self.client.list("litter/"))
        self.client.delete(prefix="")
        nothing = {"bytes_in_use": 0, "handles": 0, "names": 0, "in_transit": 0, "waiters": 0, "connections": 1}
        wait_for_stats(self.client, **nothing)
        n_descriptors = gauges.count_descriptors(self.service.pid)
        self.service.restart("kill")
        wait_for_stats(self.client, **nothing)
        assert n_descriptors == gauges.count_descriptors(self.service.pid), "a new daemon has fewer descriptors"

    def summary(self):
        ledger = self.ledger
        return {
            **self.events,
            "rounds": sum(ledger.rounds),
            "bundles published": sum(ledger.name_acknowledged),
            "ranked sums": ledger.checked[0],
            "other sums": sum(word // roles.Adder.SLOT for word in ledger.sum),
            "items received": sum(ledger.received),
            "items repeated": sum(ledger.repeats),
        }


def check_growth(samples, earlier_end):
    """Returns what the gauges read at the end of this calm."""
    n = len(samples) // 3  # The first third is for warming up.
    middle, end = gauges.medians(samples[n : 2 * n]), gauges.medians(samples[2 * n :])
    print(f"  its middle: {middle}\n  its end:    {end}", flush=True)
    gauges.check_flat(middle, end, "in the life of one daemon")
    gauges.check_flat(earlier_end or end, end, "across restarts")
    return end


def check(seconds, transports):
    """Has a storm and a calm for each transport in the list, and returns what was done."""
    calm_s, storm_s = (share * seconds / len(transports) for share in (CALM_SHARE, 1 - CALM_SHARE))
    with Supervisor(*FLAGS) as service:
        soak, calms = Soak(service), {}
        try:
            for place in range(len(roles.CAST)):
                soak.start(place)
            for transport in transports:
                service.flags = (*FLAGS, *TRANSPORT_FLAGS[transport])  # A storm starts with a restart.
                for kind, length_s in ("storm", storm_s), ("calm", calm_s):
                    samples = soak.phase(kind, length_s)
                    print(f"{soak.now_s:.0f} s, after a {kind} over the {transport}: {soak.summary()}", flush=True)
                wait_until(lambda transport=transport: transport_in_use(service) == transport)
                if calm_s >= LEAST_CALM_S:
                    calms.setdefault(transport, check_growth(samples, calms.get(transport)))
            # On a busy machine, a short run may end before these have had a turn.
            wait_until(lambda: any(soak.ledger.name_acknowledged) and any(soak.ledger.received), soak.summary)
            for place in list(soak.workers):
                soak.kill(place)
            soak.audit()
            soak.check_that_nothing_is_left()
            complaints = [line for line in service.stderr.splitlines() if "error:" in line or "warning:" in line]
            assert not complaints
        except BaseException as error:
            error.add_note("\n".join(["The daemons' last lines:", *service.stderr.splitlines()[-20:]]))
            raise
        finally:
            for worker in soak.workers.values():
                worker.kill()
                worker.join()
    print("Nothing was lost or left behind;", "nothing grew." if calms else "the run was too short to judge growth.")
    return soak.summary()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--transports", nargs="+", choices=TRANSPORT_FLAGS, default=list(TRANSPORT_FLAGS))
    options = parser.parse_args()
    check(60 * options.minutes, 2 * options.transports)


if __name__ == "__main__":
    main()
