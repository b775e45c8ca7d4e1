"""Re-mining beside serving: what it costs a caller, and how soon another replica serves a newly active circuit."""

import base64
import json
import tempfile
import time
from statistics import median

import httpx

import servers
from common import cpu, data, print_table, spread
from load import drive

TOKEN = "benchmark"
ROUNDS = 3


def main() -> None:
    photos = [base64.b64encode(file.read_bytes()).decode() for file in sorted((data() / "rta100").glob("*.jpg"))[:48]]
    bodies = [json.dumps({"image": photo, "labels": ["cat", "goose"]}).encode() for photo in photos]
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.textblind(data_dir=folder, admin_token=TOKEN, compile=False, allow_failed_circuit=True) as first,
        servers.textblind(data_dir=folder, admin_token=TOKEN, compile=False, allow_failed_circuit=True) as second,
        httpx.Client(base_url=first.url, headers={"Authorization": f"Bearer {TOKEN}"}) as admin,
    ):

        def mine_until(reached, **fields: object) -> dict:
            job = admin.post("/mine", json={"activate": False, "vocabulary": ["cat", "mug"]} | fields).json()
            deadline = time.monotonic() + 300
            while not reached(job) and time.monotonic() < deadline:
                time.sleep(0.2)
                job = admin.get(f"/mine/{job['id']}").json()
            return job

        def measure() -> tuple[float, float]:
            url = f"{first.url}/classify"
            return drive(url, bodies, clients=16).rate, median(drive(url, bodies[:16], clients=1).latencies)

        circuits = [mine_until(lambda job: job["ended_at"], samples=8, check_samples=8, prune=False)["circuit"]]
        circuits.append(admin.get("/circuits").json()["active"])
        delays = []
        for circuit in circuits * 10:
            started = time.perf_counter()
            admin.post(f"/circuits/{circuit}/activate").raise_for_status()
            while httpx.get(f"{second.url}/readyz", verify=False).json()["circuit"] != circuit:
                assert time.perf_counter() - started < 30
            delays.append(time.perf_counter() - started)

        ratios = []
        for _ in range(ROUNDS):
            idle = measure()
            job = mine_until(lambda job: job["stage"] == "survey", samples=100_000)
            ratios.append([busy / quiet for busy, quiet in zip(measure(), idle, strict=True)])
            admin.delete(f"/mine/{job['id']}")
            time.sleep(5)
    rate, latency = zip(*ratios, strict=True)
    print_table(
        [cpu(), "Median (range)"],
        [
            ["Seconds until the other replica serves an activated circuit", spread(delays, 2)],
            ["Images a second while mining, against idle", spread(rate, 2)],
            ["One client's latency while mining, against idle", spread(latency, 2)],
        ],
    )


if __name__ == "__main__":
    main()
