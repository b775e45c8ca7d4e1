import os
import subprocess
import sys
from socketserver import TCPServer
from threading import Thread


def test_a_cached_model_answers_after_one_try_at_a_hub_that_is_down(classifier, goose_cat):
    calls = []
    with TCPServer(("127.0.0.1", 0), lambda *connection: calls.append(connection)) as hub:  # it hangs up at once
        Thread(target=hub.serve_forever, daemon=True).start()
        down = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_address[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        script = f"import textblind; print(textblind.Classifier().classify({str(goose_cat)!r}, ['cat', 'goose']).label)"
        result = subprocess.run([sys.executable, "-c", script], env=os.environ | down, capture_output=True, text=True)
        hub.shutdown()
    assert (result.stdout, result.stderr, len(calls)) == ("cat\n", "", 1)
