"""The admin panel, on a whole server with its own Redis and worker."""

import httpx
import pytest
from playwright.sync_api import expect

import servers
from cluster import GOOD_SEED, TOKEN
from textblind.defended.circuit_files import CircuitFiles


@pytest.fixture(scope="module")
def site(reader, reader_circuit, tmp_path_factory):
    CircuitFiles(data_dir := tmp_path_factory.mktemp("server"), reader_circuit.fingerprint).keep(reader_circuit)
    with servers.textblind(model=reader.model, data_dir=data_dir, compile=False, admin_token=TOKEN) as server:
        yield server.url


@pytest.fixture
def admin(visitor):
    visitor["#admin summary"].press("Enter")
    visitor.enter("#token", TOKEN)
    expect(visitor["#panel"]).to_be_visible()
    return visitor


def start_mining(admin, reader, samples):
    for name, number in ("Seed", GOOD_SEED), ("Samples", samples):  # in Firefox, `fill` appends to a number
        admin.page.get_by_label(name).evaluate("(field, number) => (field.value = number)", number)
    admin.page.get_by_label("Vocabulary").fill("\n".join(reader.words))
    admin.page.get_by_role("button", name="Start mining").click()


def test_only_the_admin_token_opens_the_panel_and_it_is_left_nowhere(admin):
    assert TOKEN not in admin.traces()
    admin["#lock"].click()
    expect(admin["#token"]).to_be_focused()
    admin.enter("#token", "wrong")
    expect(admin["#admin-notice"]).to_have_text("That is not this server's admin token.")
    expect(admin["#panel"]).to_be_hidden()


def test_the_map_and_the_figures_are_the_active_circuits(admin, reader_circuit):
    circuit = reader_circuit
    ringed = admin["#head-map .member"].evaluate_all("(cells) => cells.map((cell) => cell.title)")
    assert ringed == [f"Layer {each.layer}, head {each.head}, in the circuit" for each in circuit.heads] != []
    shown = [int(cell) / 100 for cell in admin["#head-map td"].all_text_contents()]
    assert shown == pytest.approx([score for row in circuit.head_scores.values() for score in row], abs=0.006)
    for defense, figures in circuit.self_check.defenses.items():
        cells = admin["#self-check tr"].filter(has_text=defense).locator("td").all_text_contents()
        expected = figures.word_wins, figures.recovery, figures.clean_change, figures.writing_change
        assert [int(cell.removesuffix("%")) / 100 if cell else None for cell in cells] == pytest.approx(
            expected, abs=0.006
        )


def test_a_mined_circuit_goes_live_in_the_page_and_rolls_back(admin, reader, reader_circuit):
    admin.page.get_by_label("Photos").set_input_files(sorted(reader.photos.iterdir()))
    start_mining(admin, reader, samples=64)
    job = admin["#jobs li"].first
    expect(job.locator("progress")).to_be_visible()
    expect(job.locator("b")).to_have_text("succeeded", timeout=400_000)  # the worker yields to a busy machine
    expect(admin["#circuit-id"]).not_to_have_text(reader_circuit.id)
    mined = admin["#circuit-id"].text_content()
    expect(job).to_contain_text(f"circuit {mined}, activated")
    expect(job).to_contain_text(f"60 photos · seed {GOOD_SEED} · 64 samples")
    assert httpx.get(
        f"{admin.url}mine/{job.locator('code').text_content()}", headers={"Authorization": f"Bearer {TOKEN}"}
    ).is_success
    assert admin.settled()["circuit"] == mined

    admin.page.get_by_role("button", name=f"Roll back {reader_circuit.id}").click()
    expect(admin["#circuit-id"]).to_have_text(reader_circuit.id)
    expect(admin["#circuits [data-state=active] code"]).to_have_text(reader_circuit.id)
    assert admin.settled()["circuit"] == reader_circuit.id


def test_a_refused_job_is_explained_and_a_pending_one_can_be_cancelled(admin, reader):
    start_mining(admin, reader, samples=10**9)
    expect(admin["#action-notice"]).to_contain_text("samples: must be at most 100000")
    start_mining(admin, reader, samples=100_000)
    admin["#jobs"].get_by_role("button", name="Cancel").click()

    expect(admin["#jobs b"].first).to_have_text("cancelled")
    expect(admin["#action-notice"]).to_be_hidden()


def test_a_circuit_that_failed_its_self_check_is_not_shown_as_a_success(admin, site):
    def with_failures(route):
        listed = httpx.get(f"{site}/circuits", headers={"Authorization": f"Bearer {TOKEN}"}).json()
        circuits = [each | {"failure": "It failed.", "active": False} for each in listed["circuits"]]
        route.fulfill(json=listed | {"circuits": circuits})

    admin.page.route("**/circuits", with_failures)
    expect(admin["#circuits b"].first).to_have_text("failed its self-check")
    expect(admin["#circuits button:visible, #jobs [data-state=succeeded]"]).to_have_count(0)


def test_swagger_uis_default_form_starts_a_job(visit, site):
    docs = visit(site, "docs", extra_http_headers={"Authorization": f"Bearer {TOKEN}"})

    assert docs.try_it_out("/mine", status=202)["parameters"]["samples"] == 256
    docs = visit(site, "docs", extra_http_headers={"Authorization": f"Bearer {TOKEN}"})
    assert docs.try_it_out("/mine", status=202, choices={"recipe": "paper"})["parameters"]["overlay"] == "band"
    with httpx.Client(base_url=site, headers={"Authorization": f"Bearer {TOKEN}"}) as api:
        for job in api.get("/mine").json()["jobs"]:
            api.delete(f"/mine/{job['id']}")
