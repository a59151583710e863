// The parts that need Node's file system.

import { createHash } from "node:crypto";
import { mkdir, open, readdir, readFile, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

import { parse } from "smol-toml";

import type { ReceiptStore } from "./receipts.js";

const SECONDS_PER_DAY = 86_400;

function userFolder(variable: string, fallback: string): string {
  const configured = process.env[variable];
  return configured && isAbsolute(configured) ? configured : join(homedir(), fallback);
}

/** Reads the URL and API key of a saved profile. A node saves `agent` on its first start. */
export async function savedProfile(name = "agent"): Promise<{ url: string; apiKey: string }> {
  const isMac = process.platform === "darwin";
  const config = isMac ? join(homedir(), "Library/Application Support") : userFolder("XDG_CONFIG_HOME", ".config");
  const path = join(config, "countersign/profiles", `${name}.toml`);
  const text = new TextDecoder().decode(await readFile(path));

  try {
    const { url, api_key: apiKey } = parse(text);
    if (typeof url === "string" && typeof apiKey === "string") return { url, apiKey };
  } catch {
    // The parser's message would quote the file, which holds the key.
  }
  throw new Error(`${path} must be TOML with a url and an api_key`);
}

/**
 * A store that the processes of one machine can share. By default it is in the user's state folder.
 *
 * Each used id is an empty file, in a folder that is named after the day on which it may be forgotten. A receipt that
 * is issued again keeps its expiry, so an id always has the same folder.
 */
export class FileStore implements ReceiptStore {
  readonly #folder: string;

  constructor(folder = join(userFolder("XDG_STATE_HOME", ".local/state"), "countersign/used")) {
    this.#folder = resolve(folder);
  }

  async take(jti: string, keepUntil: number): Promise<boolean> {
    const day = join(this.#folder, `day-${Math.ceil(keepUntil / SECONDS_PER_DAY)}`);
    const isNewDay = (await mkdir(day, { recursive: true, mode: 0o700 })) !== undefined;
    try {
      await (await open(join(day, createHash("sha256").update(jti).digest("hex")), "wx")).close();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EEXIST") return false;
      throw error;
    }
    await Promise.all([day, this.#folder].map(syncFolder));
    if (isNewDay) await this.#removePastDays();
    return true;
  }

  async #removePastDays(): Promise<void> {
    for (const name of await readdir(this.#folder)) {
      const end = Number(/^day-(\d+)$/.exec(name)?.[1]) * SECONDS_PER_DAY;
      if (end < Date.now() / 1000) await rm(join(this.#folder, name), { recursive: true, force: true });
    }
  }
}

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}
