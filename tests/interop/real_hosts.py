"""Drives the real Claude Code, Codex and Gemini CLI, with a scripted model in place of the vendor's.

Each host is started with its own permission prompts off, so that only the hook can stop a call.
"""

import json
import threading
from subprocess import PIPE, STDOUT

from helpers import TIMEOUT
from scripted_models import GenerateContentApi, MessagesApi, ResponsesApi, ScriptedModel, ToolCall


class Host:
    """One session of a host.

    A subclass gives the host's name and API, the file in which `init` puts the hook, how to launch the
    host, and how its model would run a command or create a file.
    """

    def __init__(self, laptop):
        self.laptop = laptop
        self.model = laptop.enter_context(ScriptedModel(self.api, laptop.namespace.listen()))
        self.settings_path = laptop.home / self.settings_file
        self.output_path = laptop.folder / "host-output.txt"

    def start(self, **options):
        """Starts the host, and waits until it asks the model what to do."""
        command, env = self.prepare_launch(**options)
        with self.output_path.open("w") as output:
            process = self.laptop.start(*command, env=env, stdout=output, stderr=STDOUT)
        threading.Thread(target=self.report_exit, args=[process], daemon=True).start()
        self.next_request()

    def report_exit(self, process):
        process.wait()
        self.model.requests.put(None)

    def next_request(self):
        request = self.model.requests.get(timeout=TIMEOUT)
        assert request, f"{self.name} exited:\n{self.output_path.read_text()}"
        return request

    def begin(self, call):
        """Makes the model call a tool."""
        self.model.replies.put(call)

    def result(self):
        """Waits for the call to end, and returns what the host told the model about it."""
        return self.api.tool_results(self.next_request())[-1]

    def call(self, call):
        self.begin(call)
        return self.result()

    def edit_settings(self, edit):
        settings = json.loads(self.settings_path.read_text())
        edit(settings)
        self.settings_path.write_text(json.dumps(settings))


class Claude(Host):
    name = "claude"
    api = MessagesApi
    settings_file = ".claude/settings.json"

    def prepare_launch(self, prompts=False):
        """With `prompts`, a call for which Claude Code would ask its user fails instead."""
        allowed_tools = [] if prompts else ["--allowedTools", "Bash,Write"]
        env = {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return ["claude", "-p", "Begin.", "--permission-mode", "default", *allowed_tools], env

    def shell(self, command, description="Run it"):
        return ToolCall("Bash", {"command": command, "description": description})

    def create_file(self, name, line):
        return ToolCall("Write", {"file_path": str(self.laptop.project / name), "content": f"{line}\n"})


class Codex(Host):
    """Codex's default model calls tools from JavaScript, which it passes to the tool `exec`."""

    name = "codex"
    api = ResponsesApi
    settings_file = ".codex/hooks.json"

    def prepare_launch(self):
        config = self.laptop.home / ".codex/config.toml"
        config.write_text(
            'model_provider = "scripted"\n'
            "[model_providers.scripted]\n"
            f'name = "scripted"\nbase_url = "{self.model.url}/v1"\nwire_api = "responses"\n'
        )
        # This is what Codex records when its user trusts a hook with `/hooks`.
        for hook in self.list_hooks():
            with config.open("a") as file:
                file.write(f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
        return ["codex", "exec", "--sandbox", "workspace-write", "Begin."], {}

    def list_hooks(self):
        server = self.laptop.start("codex", "app-server", stdin=PIPE, stdout=PIPE)
        for message in [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.laptop.project)]}},
        ]:
            print(json.dumps(message), file=server.stdin, flush=True)

        reply = next(message for message in map(json.loads, server.stdout) if message.get("id") == 2)
        return reply["result"]["data"][0]["hooks"]

    def shell(self, command, description="Run it"):
        """Codex's shell tool has no description, so that becomes a comment in the script."""
        arguments = json.dumps({"cmd": command})
        return ToolCall("exec", f"// {description}\ntext(await tools.exec_command({arguments}))")

    def create_file(self, name, line):
        patch = f"*** Begin Patch\n*** Add File: {name}\n+{line}\n*** End Patch\n"
        return ToolCall("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")


class Gemini(Host):
    name = "gemini"
    api = GenerateContentApi
    settings_file = ".gemini/settings.json"

    def prepare_launch(self):
        security = {"auth": {"selectedType": "gemini-api-key"}}
        privacy = {"usageStatisticsEnabled": False}
        self.edit_settings(lambda settings: settings.update(security=security, privacy=privacy))
        trusted_folders = {str(self.laptop.project): "TRUST_FOLDER"}
        (self.laptop.home / ".gemini/trustedFolders.json").write_text(json.dumps(trusted_folders))

        # Without the last variable, Gemini CLI starts itself a second time, to get a larger heap.
        env = {
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_API_KEY": "unused",
            "GEMINI_CLI_NO_RELAUNCH": "1",
        }
        # Naming a model saves the script from also playing the model that would choose one.
        return ["gemini", "--yolo", "--model", "gemini-2.5-pro", "-p", "Begin."], env

    def shell(self, command, description="Run it"):
        return ToolCall("run_shell_command", {"command": command, "description": description})

    def create_file(self, name, line):
        return ToolCall("write_file", {"file_path": name, "content": f"{line}\n"})
