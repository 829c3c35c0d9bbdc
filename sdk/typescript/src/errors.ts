// The SDK's one error class, and its conversion from gRPC's errors.

import { Code, ConnectError } from "@connectrpc/connect";

import { ErrorInfoSchema } from "./gen/google/rpc/error_details_pb.js";

/** The API's stable reasons. A newer daemon may send others. */
export type ErrorCode =
  | "invalid_usage"
  | "not_found"
  | "already_exists"
  | "invalid_phase"
  | "backend_unavailable"
  | "no_capacity"
  | "disk_full"
  | "export_refused"
  | "conflict"
  | "confirmation_required"
  | "unauthenticated"
  | "permission_denied"
  | "quota_exceeded"
  | "user_unavailable"
  | "file_not_found"
  | "file_access_denied"
  | "is_a_directory"
  | "file_too_large"
  | "daemon_unavailable"
  | "incompatible_daemon"
  | "operation_failed";

export class DynocapError extends Error {
  override name = "DynocapError";

  /** `hint` tells a person what to do next. */
  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly hint = "",
  ) {
    super(message);
  }
}

/** Throws a gRPC error as a `DynocapError`, and any other error as it is. */
export function rethrow(error: unknown): never {
  if (!(error instanceof ConnectError)) throw error;
  const [info] = error.findDetails(ErrorInfoSchema);
  if (info) {
    throw new DynocapError(info.reason as ErrorCode, error.rawMessage, info.metadata.recovery);
  }
  if (error.code === Code.Unimplemented) {
    const message = "The daemon is from an older build that lacks this call.";
    throw new DynocapError("incompatible_daemon", message, "Run `dynocap doctor --fix`.");
  }
  if (error.code === Code.OutOfRange) {
    throw new DynocapError("invalid_usage", error.rawMessage, "Keep each request under 4 MiB.");
  }
  const message = `The connection to the daemon failed: ${error.rawMessage}`;
  const hint = "Work in a task is kept: `dynocap ls` shows it.";
  throw new DynocapError("daemon_unavailable", message, hint);
}
