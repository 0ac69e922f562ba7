"""The list of models and one model, in each SDK, and the paths that the gateway leaves out."""

import anthropic
import openai
import pytest
from google.genai import errors

ROUTES = {"assistant": ["a/m"], "vendor/*": ["a/*"], "private": ["a/m"]}


@pytest.fixture(scope="module")
def gateways(module_lab):
    config = {"providers": {"a": {"base_url": "http://127.0.0.1:9/v1"}}, "routes": ROUTES}
    config["tenants"] = {"team": {"key_env": "TEAM_KEY", "routes": ["assistant", "vendor/*"]}}

    def start(mode):
        if module_lab.staged:
            module_lab.staged.stop()
        module_lab.staged = module_lab.gateway(config, mode=mode, env={"TEAM_KEY": "team-key"})
        module_lab.staged.key = "team-key"
        return module_lab.staged

    return start


@pytest.mark.parametrize("mode", ["full", "drop_in"])
def test_each_sdk_finds_the_models_that_its_tenant_may_use(gateways, mode):
    gateway = gateways(mode)
    gpt, claude, gemini = gateway.openai(), gateway.anthropic(), gateway.gemini()
    for name in ("assistant", "vendor/model:1"):
        assert openai.types.Model.model_validate(gpt.models.retrieve(name).to_dict()).id == name
        assert anthropic.types.ModelInfo.model_validate(claude.models.retrieve(name).to_dict()).id == name
        assert gemini.models.get(model=name).name == f"models/{name}"
    assert [model.name for model in gemini.models.list()] == ["models/assistant"]
    assert [model.id for model in gpt.models.list()] == [model.id for model in claude.models.list()] == ["assistant"]
    for name in ("private", "missing"):
        with pytest.raises(openai.NotFoundError, match="No route is named"):
            gpt.models.retrieve(name)
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            claude.models.retrieve(name)
        with pytest.raises(errors.ClientError, match="404 NOT_FOUND"):
            gemini.models.get(model=name)
    assert gateway.http.get("/v1/models/assistant").status_code == 401
    assert gateway.http.get("/v1beta/models?key=team-key").status_code == 200


def test_the_404_for_files_and_batches_says_why(gateways):
    gateway = gateways("full")
    gpt, claude, gemini = gateway.openai(), gateway.anthropic(), gateway.gemini()
    for call in [
        lambda: gpt.files.create(file=("batch.jsonl", b"{}"), purpose="batch"),
        lambda: gpt.batches.retrieve("batch_1"),
        lambda: claude.messages.batches.list(),
        lambda: gemini.files.list(),
    ]:
        with pytest.raises((openai.NotFoundError, anthropic.NotFoundError, errors.ClientError), match="Files and batc"):
            call()
