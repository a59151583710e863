// Says what a coding agent's call reads, writes and reaches, from the context that the hook reported with it.

import { joinList } from "../text/format.js";
import { isObject } from "../text/json.js";
import { code, prose } from "../text/untrusted.js";
import { definitionList } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { JsonObject, JsonValue } from "../text/json.js" */

/**
 * @typedef {object} HookContext
 * @property {string | null} project
 * @property {string | null} cwd
 * @property {boolean} sandbox_off
 * @property {{path: string, access: string, recursive: boolean, inside: boolean, secret: boolean, protected: boolean}[]} paths
 * @property {{text: string, kind: string}[]} commands
 * @property {string[]} unknown
 */

/** The hook reports no more paths or commands than this. */
const MAX_ENTRIES = 100;

/** The heading for each kind of access to a path, with the most harmful first. */
const ACCESSES = { delete: "Deletes", write: "Writes", use: "Uses", read: "Reads", list: "Lists" };
/** The heading for each kind of command. The effects of a `read` or an `edit` are all among the paths. */
const COMMAND_KINDS = {
  root: "Runs as root",
  admin: "Changes the gate",
  secret: "Reveals secrets",
  push: "Publishes",
  network: "Reaches the network",
  install: "Installs",
  discard: "Discards",
  build: "Runs project code",
  interactive: "Opens a program",
  unknown: "Unknown effect",
  edit: null,
  read: null,
};

/**
 * Returns `null` unless the context has the hook's form, so that nothing of an unknown form is summarised.
 * @param {JsonObject} context
 */
export function asHookContext(context) {
  /** @type {(list: JsonValue, isValid: (item: JsonValue) => boolean) => boolean} */
  const isListOf = (list, isValid) => Array.isArray(list) && list.length <= MAX_ENTRIES && list.every(isValid);
  /** @type {(item: JsonValue, text: string, kind: string, kinds: object) => boolean} */
  const isEntry = (item, text, kind, kinds) =>
    isObject(item) &&
    typeof item[text] === "string" &&
    typeof item[kind] === "string" &&
    Object.hasOwn(kinds, item[kind]);

  const isValid =
    [context.project, context.cwd].every((folder) => folder === null || typeof folder === "string") &&
    isListOf(context.paths, (path) => isEntry(path, "path", "access", ACCESSES)) &&
    isListOf(context.commands, (command) => isEntry(command, "text", "kind", COMMAND_KINDS)) &&
    isListOf(context.unknown, (reason) => typeof reason === "string");
  return isValid ? /** @type {HookContext} */ (/** @type {unknown} */ (context)) : null;
}

/** @param {HookContext} context */
export function locationView({ project, cwd, sandbox_off }) {
  return h(
    "p.location",
    "The client reports that it runs ",
    project ? ["in the project ", code(project)] : "outside any project",
    cwd && cwd !== project && [", from ", code(cwd)],
    sandbox_off && [", ", h("strong.badge.bad", "outside the sandbox")],
    ".",
  );
}

/** @param {HookContext} context */
export function effectsView({ project, paths, commands, unknown }) {
  const ofCommands = Object.entries(COMMAND_KINDS).map(([kind, heading]) => {
    const texts = commands.filter((command) => command.kind === kind).map((command) => h("div", code(command.text)));
    return [heading, heading && texts.length > 0 && texts];
  });
  const ofPaths = Object.entries(ACCESSES).map(([access, heading]) => {
    const lines = paths.filter((path) => path.access === access).map((path) => pathView(path, project));
    return [heading, lines.length > 0 && lines];
  });
  const incomplete = unknown.length > 0 && joinList(unknown.map((reason) => prose(reason)));
  return definitionList({ ...Object.fromEntries([...ofCommands, ...ofPaths]), "May do more": incomplete });
}

/**
 * @param {HookContext["paths"][number]} access
 * @param {string | null} project
 */
function pathView({ path, recursive, inside, secret, protected: isProtected }, project) {
  const relative = project && path.startsWith(`${project}/`) ? `./${path.slice(project.length + 1)}` : path;
  return h(
    "div",
    code(relative),
    recursive && " and all within it",
    secret && [" ", h("span.badge.bad", "Secret")],
    isProtected && [" ", h("span.badge.warn", "Runs by itself")],
    !inside && [" ", h("span.badge.warn", "Outside the project")],
  );
}
